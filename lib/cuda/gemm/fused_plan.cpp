#include "lib/cuda/gemm/fused_plan.h"

#include <algorithm>
#include <limits>

#include "kernels/gemm/staging.h"
#include "lib/core/error.h"
#include "lib/cuda/gemm/cost_model.h"
#include "lib/cuda/gemm/fused_launch.h"

namespace qk::cuda {
namespace {

constexpr int64_t kMaxLaunchRows = int64_t{1} << 18;  // so that tasks of 8 fit a grid's depth
constexpr int64_t kMaxStagedRows = 65535;             // a grid's height

int64_t staged_stride(const WeightFormat &format) {
  return round_up(format.stored_k, kStagedColumns);
}

Tiling cheapest_tiling(const DeviceLimits &device, const WeightFormat &format, int64_t m,
                       bool exact) {
  Tiling cheapest;
  double least_cycles = std::numeric_limits<double>::infinity();
  for (const Tiling &tiling : candidate_tilings(device, format, m, exact)) {
    const double cycles = estimate_cycles(device, format, m, tiling);
    if (cycles < least_cycles) {
      least_cycles = cycles;
      cheapest = tiling;
    }
  }
  return cheapest;
}

std::string describe_kernel(const Problem &problem, const Tiling &any) {
  const TileLayout layout(problem.format);
  const std::string types = concat(" ", problem.format.traits().name, " ", problem.x_type, " ");
  if (const auto *tiling = std::get_if<mma::Tiling>(&any)) {
    return concat("mma", types, tiling->task_strips() * kStripRows, "x", tiling->x_rows,
                  ", k split ", tiling->k_slices, "x", tiling->cluster);
  }
  const auto &tiling = std::get<wgmma::Tiling>(any);
  return concat("wgmma", types, tiling.task_bands(layout) * kBandRows, "x", tiling.x_rows,
                ", k split ", tiling.k_slices, "x", tiling.cluster,
                tiling.paired ? ", paired" : "");
}

}  // namespace

FusedPlan::FusedPlan(const DeviceLimits &device, const Problem &problem, const Tiling *forced)
    : staged_rows(problem.x_type == DType::kFloat32 ? kTermRows : 1) {
  const bool has_terms = staged_rows > 1;
  const bool stages = !problem.x_aligned || problem.format.has_column_map || has_terms;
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
  tiling = forced != nullptr
               ? *forced
               : cheapest_tiling(device, problem.format, chunk_rows * staged_rows, exact);
  summary = {.kernel = concat(stages ? "staging + " : "", describe_kernel(problem, tiling)),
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
  Product product{TileLayout(weights.format), weights.early_reads, call.x, epilogue_of(call)};
  if (staged_row_stride != 0) {
    product.x = {call.workspace, staged_rows > 1 ? DType::kBFloat16 : call.x.type,
                 call.x.rows * staged_rows, weights.format.stored_k, staged_row_stride};
    enqueue_staging(weights, call.x, product.x, launcher);
  }
  enqueue_product(weights, product, tiling, launcher);
}

}  // namespace qk::cuda
