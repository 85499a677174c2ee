#pragma once

#include <cstdint>

#include "lib/cuda/gemm/tilings.h"

namespace qk::cuda {

// About how many cycles one launch of m rows takes. It is good for ranking tilings, and no more.
double estimate_cycles(const DeviceLimits &device, const WeightFormat &format, int64_t m,
                       const Tiling &tiling, bool has_norm = false);

}  // namespace qk::cuda
