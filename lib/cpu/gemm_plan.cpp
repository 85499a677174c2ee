#include "lib/cpu/gemm_plan.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace qk::cpu {
namespace {

constexpr int64_t kTasksPerThread = 4;     // so that a thread that is late or slow delays little
constexpr int64_t kMinTaskWork = 1 << 16;  // multiplications; fewer do not pay for handing over
constexpr int64_t kMaxInt8Rows = 64;       // with more, a strip's sums leave the first-level cache
constexpr int64_t kMaxDirectRows = 8;
constexpr int64_t kMaxSums = kScratchLimits.sums;
constexpr int64_t kMaxRows = kScratchLimits.rows;

Method method_of(const FormatTraits &traits, const GemmProblem &problem) {
  if (problem.may_use_int8 && traits.has_zero_point && !problem.transposed) {
    return Method::kInt8;
  }
  // Beyond this, decoding once is faster.
  const int64_t max_direct_rows =
      problem.transposed ? 1 : (traits.is_scalar() ? kMaxDirectRows : 4);
  return problem.m <= max_direct_rows && !problem.batch_invariant ? Method::kDirect
                                                                  : Method::kBlocked;
}

// Tasks side by side each stage the same x, and those above one another each decode the same
// weights. Of a given area, a square repeats the least.
int64_t rows_for(Method method, int64_t m, int64_t area) {
  const auto side = static_cast<int64_t>(std::sqrt(area));
  const int64_t most =
      method == Method::kInt8 ? kMaxInt8Rows : std::clamp(side, kStackLimits.rows, kMaxRows);
  return ceil_div(m, ceil_div(m, most));
}

}  // namespace

GemmPlan plan_gemm(const WeightFormat &format, const GemmProblem &problem) {
  const auto [inputs, outputs] = extents_of(format, problem.transposed);
  const Method method = method_of(format.traits(), problem);
  const int64_t tasks = problem.threads == 1 ? 1 : problem.threads * kTasksPerThread;
  const int64_t rows = rows_for(method, problem.m, problem.m * outputs / tasks);

  const int64_t unit = output_unit(method);
  const int64_t units = ceil_div(outputs, unit);
  const int64_t sums = method == Method::kDirect ? kStackLimits.sums : kMaxSums;
  const int64_t to_balance = ceil_div(tasks, ceil_div(problem.m, rows));
  const int64_t to_fit = ceil_div(units, sums / (rows * unit));
  const int64_t to_pay = ceil_div(kMinTaskWork, rows * unit * inputs);
  const int64_t across = round_up(to_fit, to_balance);
  int64_t width =
      std::min(std::max(ceil_div(units, across), to_pay) * unit, sums / rows / unit * unit);
  if (problem.transposed && method == Method::kDirect) {  // no segment may begin inside a run
    width = width < kMaxSpan ? std::bit_ceil<uint64_t>(width) : round_up(width, kMaxSpan);
  }
  return {method, rows, width};
}

}  // namespace qk::cpu
