#pragma once

#include <cstdint>

#include "lib/cpu/slice_product.h"

namespace qk::cpu {

// KernelSet::round_x, for every instruction set from AVX2 on: wider registers would only make the
// sums across their lanes longer.
void avx2_round_x(const float *x, int64_t count, const Strips &weights, Int8Group *groups,
                  int64_t stride);

}  // namespace qk::cpu
