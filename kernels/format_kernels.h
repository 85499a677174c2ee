// Every kernel that depends on a format. cmake/formats.cmake compiles the three files of units/ for
// each format, so that they build side by side and are loaded only when they are needed.
#pragma once

#include <vector>

#include "kernels/gemm/gemv/launch.h"
#include "kernels/gemm/mma/launch.h"
#include "kernels/gemm/transposed/launch.h"
#include "kernels/gemm/wgmma/launch.h"
#include "kernels/weights/conversion.h"
#include "kernels/weights/dequantize.h"

namespace qk::cuda {

struct FormatKernels {
  Kernel<PackArgs> pack = nullptr;
  Kernel<QuantizeArgs> quantize = nullptr;  // of scalar formats
  Kernel<DequantizeArgs> dequantize = nullptr;
  Kernel<GatherArgs> gather = nullptr;
  Kernel<DequantizeArgs> unpack = nullptr;
  Kernel<transposed::FloatArgs> transposed_float32 = nullptr;
  Family<gemv::Args> gemv;
  Family<mma::Args> mma;
  Family<wgmma::Args> wgmma;
  Family<transposed::Args> transposed;
};

template <typename Format>
void add_weights_kernels(FormatKernels &kernels);

// For a format of the list. Null if QK_CUDA_FORMATS has left it out.
const FormatKernels *built_kernels(FormatId id);

}  // namespace qk::cuda
