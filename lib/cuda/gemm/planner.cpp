#include "lib/cuda/gemm/planner.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <string>
#include <tuple>
#include <type_traits>

#include "kernels/gemm/staging.h"
#include "lib/core/error.h"
#include "lib/cuda/gemm/cost_model.h"

namespace qk::cuda {
namespace {

constexpr int64_t kMaxLaunchRows = int64_t{1} << 18;  // so that CTAs of 8 fit a grid's depth
constexpr int64_t kMaxStagedRows = 65535;             // a grid's height

int64_t staged_row_stride(const WeightFormat &format) {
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

// Choosing takes longer than a launch, and a model repeats a few shapes for ever.
Tiling remembered_tiling(const DeviceLimits &device, const WeightFormat &format, int64_t m,
                         bool exact) {
  constexpr size_t kMostRemembered = 8192;
  // The whole format, so that the key cannot miss something that the cost model reads.
  using FormatBytes = std::array<uint64_t, sizeof(WeightFormat) / sizeof(uint64_t)>;
  static_assert(std::has_unique_object_representations_v<WeightFormat>);
  // The main thread's objects are destroyed before the program's exit handlers, which may multiply.
  thread_local bool forgotten = false;
  struct Choices {
    DeviceLimits device;
    std::map<std::tuple<int64_t, bool, FormatBytes>, Tiling> tilings;
    ~Choices() { forgotten = true; }
  };
  if (forgotten) {
    return cheapest_tiling(device, format, m, exact);
  }
  thread_local Choices choices;
  if (device != choices.device || choices.tilings.size() == kMostRemembered) {
    choices.tilings.clear();
    choices.device = device;
  }
  const std::tuple key(m, exact, bit_cast<FormatBytes>(format));
  auto found = choices.tilings.find(key);
  if (found == choices.tilings.end()) {
    found = choices.tilings.emplace(key, cheapest_tiling(device, format, m, exact)).first;
  }
  return found->second;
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

Plan plan_product(const DeviceLimits &device, const Problem &problem) {
  Plan plan = plan_with_tiling(problem, {});
  plan.tiling = remembered_tiling(device, problem.format, plan.chunk_rows * plan.staged_rows,
                                  plan.has_terms());
  return plan;
}

Plan plan_with_tiling(const Problem &problem, const Tiling &tiling) {
  Plan plan{tiling, std::min(problem.m, kMaxLaunchRows)};
  plan.staged_rows = problem.x_type == DType::kFloat32 ? kTermRows : 1;
  if (!problem.x_aligned || problem.format.has_column_map || plan.has_terms()) {
    plan.staged_row_stride = staged_row_stride(problem.format);
    const int64_t fitting =
        std::max<int64_t>(kStagingBudget / (2 * plan.staged_row_stride * plan.staged_rows), 1);
    // Equal chunks, so that the last suits the tiling too.
    plan.chunk_rows = ceil_div(problem.m, ceil_div(problem.m, std::min(fitting, kMaxStagedRows)));
  }
  return plan;
}

int64_t workspace_bound(const WeightFormat &format, int64_t max_m) {
  const int64_t row_bytes = 2 * staged_row_stride(format) * kTermRows;
  return std::min(max_m * row_bytes, std::max(kStagingBudget, row_bytes));
}

GemmSummary summarize(const Problem &problem, const Plan &plan) {
  const int64_t launches = ceil_div(problem.m, plan.chunk_rows) * (plan.stages_x() ? 2 : 1);
  return {concat(plan.stages_x() ? "staging + " : "", describe_kernel(problem, plan.tiling)),
          launches, plan.workspace_bytes()};
}

}  // namespace qk::cuda
