// One format's products on wgmma. This is compiled for sm_90a alone.

#include "kernels/format_kernels.h"
#include "kernels/gemm/transposed/kernel.cuh"
#include "kernels/gemm/wgmma/kernel.cuh"

#include QK_TRAITS_HEADER
#include QK_DECODER_HEADER

namespace qk::cuda {

template <typename Format>
void add_wgmma_kernels(FormatKernels &kernels) {
  for_each_config<Format, wgmma::x_row_sizes, Format::kTraits.scale_modes>([&]<typename Config>() {
    kernels.wgmma.push_back({Config::kVariant, wgmma::multiply<Config>});
  });
  for_each_config<Format, transposed::x_row_sizes, transposed::kModes>([&]<typename Config>() {
    if constexpr (transposed::uses_wgmma(Config::kXRows)) {
      kernels.transposed.push_back(
          {Config::kVariant, transposed::multiply<Config, transposed::WgmmaAccumulators<Config>>});
    }
  });
}

template void add_wgmma_kernels<QK_FORMAT>(FormatKernels &);

}  // namespace qk::cuda
