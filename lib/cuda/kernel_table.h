// Every kernel in the library.
#pragma once

#include <vector>

#include "kernels/decode.h"
#include "lib/cuda/planner.h"

namespace qk::cuda {

const std::vector<DecodeKernel> &all_decode_kernels();

Kernel<DecodeArgs> find_kernel(const WeightFormat &format, DType x_type,
                               const DecodeTiling &tiling);

// Loads them all on the current device, since a lazy load at the first launch could wait for the
// whole device. Returns what the loaded code may use.
DeviceLimits load_kernels(int device);

}  // namespace qk::cuda
