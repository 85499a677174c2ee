// Chooses among the tilings of one launch of m rows, by the cost model.
#pragma once

#include "lib/cuda/gemm/tilings.h"

namespace qk::cuda {

Tiling cheapest_tiling(const DeviceLimits &device, const WeightFormat &format, int64_t m,
                       const Needs &needs);

// It has the same Summation at every m.
Tiling invariant_tiling(const DeviceLimits &device, const WeightFormat &format, int64_t m,
                        Needs needs);

}  // namespace qk::cuda
