// Results in double precision, and the error bounds that the library promises against them.
#pragma once

#include <optional>
#include <string>

#include "tests/support/plain_weights.h"

namespace qk::test {

// The fields of qk_gemm_args.
struct Fused {
  HostMatrix norm_gain;
  double norm_eps = 0;
  qk_activation activation = 0;
  double alpha = 0;
  double limit = 0;
  qk_x_precision x_precision = 0;
};

// The header's formulas, of a gate's sum and, if the weights are gated, up's.
double activated(const Fused &fused, double v, std::optional<double> u = {});

// How y falls short of what qk_gemm defines, or "" if it does not. The bias and the addend may be
// absent. The weights are gated if y has half as many columns as they give.
// A large product is compared on a sample of rows and columns, and the rest need only be finite.
std::string product_fault(const HostMatrix &y, const HostMatrix &x, const PlainWeights &weights,
                          const HostMatrix &bias = {}, const HostMatrix &addend = {},
                          bool transposed = false, const Fused &fused = {});

// Where float32 `values` are not W, or "". They must be exact for 16-bit scales with integer zero
// points and no offsets, and for a codebook without a residual; otherwise within a few roundings.
std::string weights_fault(const HostMatrix &values, const PlainWeights &weights);

}  // namespace qk::test
