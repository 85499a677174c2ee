// One format's kernels that take a weight at a time.

#include "kernels/format_kernels.h"
#include "kernels/gemm/transposed/float32.cuh"
#include "kernels/weights/conversion.cuh"
#include "kernels/weights/dequantize.cuh"

#include QK_TRAITS_HEADER

namespace qk::cuda {

template <typename Format>
void add_weights_kernels(FormatKernels &kernels) {
  kernels.pack = pack<Format>;
  if constexpr (Format::kTraits.is_scalar()) {
    kernels.quantize = quantize<Format>;
  }
  kernels.dequantize = dequantize<Format>;
  kernels.gather = gather<Format>;
  kernels.unpack = unpack<Format>;
  kernels.transposed_float32 = transposed::multiply_float32<Format>;
}

template void add_weights_kernels<QK_FORMAT>(FormatKernels &);

}  // namespace qk::cuda
