// One format's products on mma.sync.

#include "kernels/format_kernels.h"
#include "kernels/gemm/mma/kernel.cuh"
#include "kernels/gemm/transposed/kernel.cuh"

#include QK_TRAITS_HEADER
#include QK_DECODER_HEADER

namespace qk::cuda {

template <typename Format>
void add_mma_kernels(FormatKernels &kernels) {
  for_each_config<Format, mma::x_row_sizes, Format::kTraits.scale_modes>(
      [&]<typename Config>() { kernels.mma.push_back({Config::kVariant, mma::multiply<Config>}); });
  for_each_config<Format, transposed::x_row_sizes, transposed::kModes>([&]<typename Config>() {
    if constexpr (!transposed::uses_wgmma(Config::kXRows)) {
      kernels.transposed.push_back(
          {Config::kVariant, transposed::multiply<Config, transposed::MmaAccumulators<Config>>});
    }
  });
}

template void add_mma_kernels<QK_FORMAT>(FormatKernels &);

}  // namespace qk::cuda
