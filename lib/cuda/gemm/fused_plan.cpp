#include "lib/cuda/gemm/fused_plan.h"

#include <algorithm>
#include <utility>

#include "kernels/gemm/staging.h"
#include "lib/core/error.h"
#include "lib/cuda/gemm/byte_x.h"
#include "lib/cuda/gemm/choice.h"
#include "lib/cuda/gemm/fused_launch.h"

namespace qk::cuda {
namespace {

constexpr int64_t kMaxLaunchRows = int64_t{1} << 18;  // so that tasks of 8 fit a grid's depth
constexpr int64_t kMaxStagedRows = 65535;             // a grid's height

int64_t staged_stride(const WeightFormat &format) {
  return round_up(format.stored_k, kStagedColumns);
}

// For rows that each take so much of the workspace.
int64_t rows_at_a_time(int64_t m, int64_t row_bytes) {
  if (row_bytes == 0) {
    return std::min(m, kMaxLaunchRows);
  }
  // Equal chunks, so that the last suits the tiling too.
  const int64_t fitting =
      std::clamp<int64_t>(FusedPlan::kStagingBudget / row_bytes, 1, kMaxStagedRows);
  return ceil_div(m, ceil_div(m, fitting));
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
  const WeightFormat &format = problem.format;
  const bool has_terms = staged_rows > 1;
  Needs needs{// Scales for whole rows multiply only the finished accumulators, in every kernel.
              .exact = has_terms || (problem.needs_exact_weights() &&
                                     TileLayout(format).mode != ScaleMode::kChannel),
              .byte_x = takes_byte_x(device, format, problem.x_type, problem.x_precision),
              .staged = !problem.x_aligned || format.has_column_map || has_terms ||
                        (problem.gain_size != 0 && !can_fuse_norm(device, problem, forced))};
  needs.gain_size = needs.staged ? 0 : problem.gain_size;
  const auto choose = [&](int64_t row_bytes) {
    chunk_rows = rows_at_a_time(problem.m, row_bytes);
    const int64_t rows = chunk_rows * staged_rows;
    tiling = forced != nullptr
                 ? *forced
                 : (problem.batch_invariant ? invariant_tiling(device, format, rows, needs)
                                            : cheapest_tiling(device, format, rows, needs));
    summary.workspace_bytes = chunk_rows * row_bytes;
  };
  if (needs.byte_x) {
    choose(ByteXRows::row_bytes(format));
    needs.byte_x = has_byte_x(tiling);
  }
  if (!needs.byte_x) {
    staged_row_stride = needs.staged ? staged_stride(format) : 0;
    choose(2 * staged_row_stride * staged_rows);
  }
  summary.kernel =
      concat(needs.byte_x ? "quantizing + " : (needs.staged ? "staging + " : ""),
             name_of(tiling, TileLayout(format)), ", ", format.traits().name, " ", problem.x_type);
  summary.launches = ceil_div(problem.m, chunk_rows) * (needs.byte_x || needs.staged ? 2 : 1);
  summary.x_precision = needs.byte_x ? problem.x_precision : XPrecision::kExact;
}

int64_t FusedPlan::workspace_bound(const WeightFormat &format, int64_t max_m) {
  const int64_t row_bytes =
      std::max(2 * staged_stride(format) * kTermRows, ByteXRows::row_bytes(format));
  return std::min(max_m * row_bytes, std::max(kStagingBudget, row_bytes));
}

void FusedPlan::enqueue_chunk(const PackedWeights &weights, const Chunk &chunk,
                              const Launcher &launcher) const {
  const GemmCall &call = chunk.call;
  Product product{TileLayout(weights.format), weights.early_reads, call.x,
                  epilogue_of(weights.format, call), norm_of(call)};
  if (has_byte_x(tiling)) {
    const ByteXRows rows(weights.format, call.workspace, call.x.rows);
    enqueue_quantizing(weights, call.x, std::exchange(product.norm, {}), rows, launcher);
    rows.replace_x(product);
  } else if (staged_row_stride != 0) {
    product.x = {call.workspace, staged_rows > 1 ? DType::kBFloat16 : call.x.type,
                 call.x.rows * staged_rows, weights.format.stored_k, staged_row_stride};
    enqueue_staging(weights, call.x, std::exchange(product.norm, {}), product.x, launcher);
  }
  enqueue_product(weights, product, tiling, launcher);
}

}  // namespace qk::cuda
