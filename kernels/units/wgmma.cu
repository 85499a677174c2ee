// One format's products on wgmma. This is compiled for sm_90a alone.

#include "kernels/gemm/transposed/kernel.cuh"
#include "kernels/gemm/wgmma/kernel.cuh"

#include QK_TRAITS_HEADER
#include QK_DECODER_HEADER

namespace qk::cuda {

template <typename Format>
Family<wgmma::Args> wgmma::kernels_for() {
  Family<Args> family;
  const auto add = [&]<typename Config>() {
    family.push_back({Config::kVariant, multiply<Config>});
  };
  for_each_config<Format, x_row_sizes, Format::kTraits.scale_modes>(add);
  constexpr ScaleModes kModes = Format::kTraits.byte_x.scale_modes;
  constexpr ScaleModes kWithoutGroups{.channel = kModes.channel, .tile = kModes.tile};
  for_each_config<Format, byte_x_row_sizes, kWithoutGroups, true>(add);
  for_each_config<Format, swapped_x_row_sizes, ScaleModes{.general = kModes.general}, true>(add);
  return family;
}

template <typename Format>
Family<transposed::Args> transposed::wgmma_kernels_for() {
  Family<Args> family;
  for_each_config<Format, x_row_sizes, kModes>([&]<typename Config>() {
    if constexpr (uses_wgmma(Config::kXRows)) {
      family.push_back({Config::kVariant, multiply<Config, WgmmaAccumulators<Config>>});
    }
  });
  return family;
}

template Family<wgmma::Args> wgmma::kernels_for<QK_FORMAT>();
template Family<transposed::Args> transposed::wgmma_kernels_for<QK_FORMAT>();

}  // namespace qk::cuda
