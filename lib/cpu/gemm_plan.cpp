#include "lib/cpu/gemm_plan.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace qk::cpu {
namespace {

// So that a thread that is late or slow delays little. Blocked tasks cost more to split.
constexpr int64_t kTasksPerThread = 8;
constexpr int64_t kBlockedTasksPerThread = 4;
constexpr int64_t kMinTaskWork = 1 << 16;  // multiplications; fewer do not pay for handing over
constexpr int64_t kOutputsPerRow = 4;

TaskLimits limits_of(Method method) {
  return method == Method::kBlocked ? kScratchLimits : kStackLimits;
}

Method method_of(const FormatTraits &traits, const GemmProblem &problem) {
  if (problem.may_use_int8 && traits.has_zero_point && !problem.transposed) {
    return Method::kInt8;
  }
  // A direct kernel decodes again for every 2 or 4 rows, which for a codebook costs too much.
  const int max_direct_rows = problem.transposed
                                  ? (traits.is_scalar() ? kMaxDirectTransposedRows : kMaxLaneRows)
                                  : std::min(problem.max_direct_rows, traits.is_scalar() ? 8 : 4);
  return problem.m <= max_direct_rows && !problem.batch_invariant ? Method::kDirect
                                                                  : Method::kBlocked;
}

// Blocked tasks side by side each stage the same x, and those above one another each decode the
// same weights. A task of a given area repeats the least when it has kOutputsPerRow.
int64_t task_rows(Method method, int64_t m, int64_t area) {
  int64_t blocks = ceil_div(m, limits_of(method).rows);
  if (method == Method::kBlocked) {
    const auto best = static_cast<int64_t>(std::sqrt(area / kOutputsPerRow));
    blocks = std::max(blocks, m / std::max(best, kStackLimits.rows));
  }
  return ceil_div(m, blocks);
}

// For at least `across` tasks side by side, if they pay.
int64_t task_outputs(Method method, Extents extents, int64_t rows, int64_t across) {
  const int64_t unit = output_unit(method);
  const int64_t units = ceil_div(extents.outputs, unit);
  const int64_t most = limits_of(method).sums / (rows * unit);
  const int64_t to_balance = ceil_div(units, round_up(ceil_div(units, most), across));
  const int64_t to_pay = ceil_div(kMinTaskWork, rows * unit * extents.inputs);
  return std::min(std::max(to_balance, to_pay), most) * unit;
}

}  // namespace

GemmPlan plan_gemm(const WeightFormat &format, const GemmProblem &problem) {
  const Extents extents = extents_of(format, problem.transposed);
  const Method method = method_of(format.traits(), problem);
  const int64_t each = method == Method::kBlocked ? kBlockedTasksPerThread : kTasksPerThread;
  const int64_t tasks = problem.threads == 1 ? 1 : problem.threads * each;
  const int64_t rows = task_rows(method, problem.m, problem.m * extents.outputs / tasks);
  const int64_t row_blocks = ceil_div(problem.m, rows);
  // Few outputs cannot keep the threads busy with one block of rows at a time.
  const bool shares_x =
      method == Method::kInt8 &&
      (row_blocks == 1 || extents.outputs >= int64_t{2} * problem.threads * kStripRows);

  int64_t outputs =
      task_outputs(method, extents, rows, shares_x ? tasks : ceil_div(tasks, row_blocks));
  if (problem.transposed && method == Method::kDirect) {  // no segment may begin inside a run
    outputs = outputs < kMaxSpan ? static_cast<int64_t>(std::bit_ceil<uint64_t>(outputs))
                                 : round_up(outputs, kMaxSpan);
  }
  const bool splits = method == Method::kBlocked && problem.threads > 1 &&
                      row_blocks * ceil_div(extents.outputs, outputs) > problem.threads;
  return {method, rows, outputs, splits ? problem.threads : 0, shares_x};
}

}  // namespace qk::cpu
