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

Tiling choose_tiling(const DeviceLimits &device, const Problem &problem) {
  const TileLayout layout(problem.format);
  if (problem.m > 16 && device.has_wgmma) {
    const int x_rows = problem.m <= 32    ? 32
                       : problem.m <= 64  ? 64
                       : problem.m <= 96  ? 96
                       : problem.m <= 128 ? 128
                       : problem.m <= 192 ? 192
                                          : 256;
    const int parts = static_cast<int>(ceil_div(layout.bands, 2));
    const int tasks = parts * ceil_div(std::min<int64_t>(problem.m, 65535 * 8), x_rows);
    const int cluster = tasks < 30 ? std::min(layout.tiles, 3) : 1;
    return wgmma::Tiling{x_rows, parts, cluster, std::min(tasks, device.multiprocessors), 3, 4};
  }
  return mma::Tiling{problem.m > 8 ? 16 : 8, 2, 2, device.has_clusters ? 2 : 1};
}

}  // namespace

Plan plan_product(const DeviceLimits &device, const Problem &problem) {
  return plan_with_tiling(problem, choose_tiling(device, problem));
}

Plan plan_with_tiling(const Problem &problem, const Tiling &tiling) {
  const int x_rows = std::visit([](const auto &chosen) { return chosen.x_rows; }, tiling);
  Plan plan{tiling, std::min(problem.m, kMaxGridDepth * 8)};
  if (!problem.x_aligned || problem.format.has_column_map) {
    plan.staged_row_stride = staged_row_stride(problem.format);
    const int64_t fitting = std::max<int64_t>(kStagingBudget / (2 * plan.staged_row_stride), 1);
    if (fitting < plan.slice_rows) {
      plan.slice_rows = fitting < x_rows ? fitting : fitting - fitting % x_rows;
    }
  }
  return plan;
}

int64_t workspace_bound(const WeightFormat &format, int64_t max_m) {
  const int64_t row_bytes = 2 * staged_row_stride(format);
  return std::min(max_m * row_bytes, std::max(kStagingBudget, row_bytes));
}

std::string describe(const Problem &problem, const Plan &plan) {
  const TileLayout layout(problem.format);
  const std::string staging = plan.stages_x() ? "staging + " : "";
  const std::string types = concat(" int", layout.bits, " ", problem.x_type, " ");
  if (const auto *tiling = std::get_if<mma::Tiling>(&plan.tiling)) {
    return concat(staging, "mma", types, tiling->block_strips() * kStripRows, "x", tiling->x_rows,
                  ", k split ", tiling->teams, "x", tiling->cluster);
  }
  const auto &tiling = std::get<wgmma::Tiling>(plan.tiling);
  return concat(staging, "wgmma", types, tiling.block_bands(layout) * kBandRows, "x", tiling.x_rows,
                ", k split ", tiling.cluster);
}

}  // namespace qk::cuda
