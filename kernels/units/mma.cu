// One format's products on mma.sync.

#include "kernels/gemm/gemv/kernel.cuh"
#include "kernels/gemm/mma/kernel.cuh"
#include "kernels/gemm/transposed/kernel.cuh"

#include QK_TRAITS_HEADER
#include QK_DECODER_HEADER

namespace qk::cuda {

template <typename Format>
Family<gemv::Args> gemv::kernels_for() {
  Family<Args> family;
  for_each_config<Format, x_row_sizes, Format::kTraits.scale_modes>(
      [&]<typename Config>() { family.push_back({Config::kVariant, multiply<Config>}); });
  return family;
}

template <typename Format>
Family<mma::Args> mma::kernels_for() {
  Family<Args> family;
  const auto add = [&]<typename Config>() {
    family.push_back({Config::kVariant, multiply<Config>});
  };
  for_each_config<Format, x_row_sizes, Format::kTraits.scale_modes>(add);
  for_each_config<Format, byte_x_row_sizes, byte_x_modes(Format::kTraits), true>(add);
  return family;
}

template <typename Format>
Family<transposed::Args> transposed::mma_kernels_for() {
  Family<Args> family;
  for_each_config<Format, x_row_sizes, kModes>([&]<typename Config>() {
    if constexpr (!uses_wgmma(Config::kXRows)) {
      family.push_back({Config::kVariant, multiply<Config, MmaAccumulators<Config>>});
    }
  });
  return family;
}

template Family<gemv::Args> gemv::kernels_for<QK_FORMAT>();
template Family<mma::Args> mma::kernels_for<QK_FORMAT>();
template Family<transposed::Args> transposed::mma_kernels_for<QK_FORMAT>();

}  // namespace qk::cuda
