#include "lib/cuda/planner.h"

#include <algorithm>

#include "kernels/staging.h"
#include "lib/core/error.h"

namespace qk::cuda {
namespace {

constexpr int64_t kMaxGridDepth = 65535;

int64_t staged_row_stride(const WeightFormat &format) {
  return round_up(format.stored_k, kStagedColumns);
}

DecodeTiling choose_tiling(const DeviceLimits &device, const Problem &problem) {
  DecodeTiling tiling;
  tiling.batch_tiles = problem.m > kBatchTileRows ? 2 : 1;
  tiling.warp_strips = 2;
  tiling.team_warps = 2;
  tiling.teams = 2;
  tiling.cluster = device.has_clusters ? 2 : 1;
  return tiling;
}

}  // namespace

Plan plan_product(const DeviceLimits &device, const Problem &problem) {
  return plan_with_tiling(problem, choose_tiling(device, problem));
}

Plan plan_with_tiling(const Problem &problem, const DecodeTiling &tiling) {
  Plan plan{tiling, std::min(problem.m, kMaxGridDepth * tiling.batch_rows())};
  if (!problem.x_aligned || problem.format.has_column_map) {
    plan.staged_row_stride = staged_row_stride(problem.format);
    const int64_t fitting = std::max<int64_t>(kStagingBudget / (2 * plan.staged_row_stride), 1);
    if (fitting < plan.slice_rows) {
      const int64_t whole_blocks = fitting - fitting % tiling.batch_rows();
      plan.slice_rows = whole_blocks > 0 ? whole_blocks : fitting;
    }
  }
  return plan;
}

int64_t workspace_bound(const WeightFormat &format, int64_t max_m) {
  const int64_t row_bytes = 2 * staged_row_stride(format);
  return std::min(max_m * row_bytes, std::max(kStagingBudget, row_bytes));
}

std::string describe(const Problem &problem, const Plan &plan) {
  const DecodeTiling &tiling = plan.tiling;
  return concat(plan.stages_x() ? "staging + " : "", "decode int", problem.format.bits(), " ",
                problem.x_type, TileLayout(problem.format).is_fine() ? " fine " : " ",
                tiling.block_strips() * kStripRows, "x", tiling.batch_rows(), ", ", tiling.teams,
                " teams of ", tiling.team_warps, ", cluster of ", tiling.cluster);
}

}  // namespace qk::cuda
