// Results in double precision, and the error bounds that the library promises against them.
#pragma once

#include <string>

#include "tests/support/plain_weights.h"

namespace qk::test {

// How y falls short of x * W^T + bias + addend (or of x * W, if transposed), or "" if it does not.
// The bias and the addend may be absent.
// A large product is compared on a sample of rows and columns, and the rest need only be finite.
std::string product_fault(const HostMatrix &y, const HostMatrix &x, const PlainWeights &weights,
                          const HostMatrix &bias = {}, const HostMatrix &addend = {},
                          bool transposed = false);

// Where float32 `values` are not W, or "". They must be exact for 16-bit scales with integer zero
// points and no offsets, and for a codebook without a residual; otherwise within a few roundings.
std::string weights_fault(const HostMatrix &values, const PlainWeights &weights);

}  // namespace qk::test
