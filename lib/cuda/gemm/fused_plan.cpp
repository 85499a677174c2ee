#include "lib/cuda/gemm/fused_plan.h"

#include <algorithm>
#include <utility>

#include "kernels/gemm/staging.h"
#include "lib/core/error.h"
#include "lib/cuda/gemm/choice.h"
#include "lib/cuda/gemm/fused_launch.h"

namespace qk::cuda {
namespace {

constexpr int64_t kMaxLaunchRows = int64_t{1} << 18;  // so that tasks of 8 fit a grid's depth
constexpr int64_t kMaxStagedRows = 65535;             // a grid's height

int64_t staged_stride(const WeightFormat &format) {
  return round_up(format.stored_k, kStagedColumns);
}

// With more rows, a launch of its own takes less time than a norm in every CTA.
constexpr int64_t kMostFusedNormRows = 8;

bool can_fuse_norm(const DeviceLimits &device, const Problem &problem, const Tiling *forced) {
  if (!problem.gain_aligned || problem.batch_invariant) {
    return false;
  }
  return forced != nullptr ? std::holds_alternative<gemv::Tiling>(*forced)
                           : problem.m <= kMostFusedNormRows &&
                                 !candidate_tilings(device, problem.format, problem.m,
                                                    {.gain_size = problem.gain_size})
                                      .empty();
}

Norm norm_of(const GemmCall &call) {
  const Matrix &gain = call.norm_gain;
  if (gain.data == nullptr) {
    return {};
  }
  return {gain.data, gain.type, size_of(gain.type), call.norm_eps,
          1 / static_cast<float>(call.x.columns)};
}

}  // namespace

FusedPlan::FusedPlan(const DeviceLimits &device, const Problem &problem, const Tiling *forced)
    : staged_rows(problem.x_type == DType::kFloat32 ? kTermRows : 1) {
  const bool has_terms = staged_rows > 1;
  const bool stages = !problem.x_aligned || problem.format.has_column_map || has_terms ||
                      (problem.gain_size != 0 && !can_fuse_norm(device, problem, forced));
  chunk_rows = std::min(problem.m, kMaxLaunchRows);
  if (stages) {
    staged_row_stride = staged_stride(problem.format);
    const int64_t fitting =
        std::max<int64_t>(kStagingBudget / (2 * staged_row_stride * staged_rows), 1);
    // Equal chunks, so that the last suits the tiling too.
    chunk_rows = ceil_div(problem.m, ceil_div(problem.m, std::min(fitting, kMaxStagedRows)));
  }
  // Scales for whole rows multiply only the finished accumulators, in every kernel.
  const bool exact = has_terms || (problem.needs_exact_weights() &&
                                   TileLayout(problem.format).mode != ScaleMode::kChannel);
  const int64_t rows = chunk_rows * staged_rows;
  if (forced != nullptr) {
    tiling = *forced;
  } else if (problem.batch_invariant) {
    tiling = invariant_tiling(device, problem.format, rows, exact);
  } else {
    tiling = cheapest_tiling(device, problem.format, rows, {exact, stages ? 0 : problem.gain_size});
  }
  summary = {
      .kernel = concat(stages ? "staging + " : "", name_of(tiling, TileLayout(problem.format)),
                       ", ", problem.format.traits().name, " ", problem.x_type),
      .launches = ceil_div(problem.m, chunk_rows) * (stages ? 2 : 1),
      .workspace_bytes = chunk_rows * staged_rows * staged_row_stride * 2};
}

int64_t FusedPlan::workspace_bound(const WeightFormat &format, int64_t max_m) {
  const int64_t row_bytes = 2 * staged_stride(format) * kTermRows;
  return std::min(max_m * row_bytes, std::max(kStagingBudget, row_bytes));
}

void FusedPlan::enqueue_chunk(const PackedWeights &weights, const Chunk &chunk,
                              const Launcher &launcher) const {
  const GemmCall &call = chunk.call;
  Product product{TileLayout(weights.format), weights.early_reads, call.x,
                  epilogue_of(weights.format, call), norm_of(call)};
  if (staged_row_stride != 0) {
    product.x = {call.workspace, staged_rows > 1 ? DType::kBFloat16 : call.x.type,
                 call.x.rows * staged_rows, weights.format.stored_k, staged_row_stride};
    enqueue_staging(weights, call.x, std::exchange(product.norm, {}), product.x, launcher);
  }
  enqueue_product(weights, product, tiling, launcher);
}

}  // namespace qk::cuda
