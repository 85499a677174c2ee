#include "lib/cuda/experts/grouped_tilings.h"

#include <algorithm>
#include <cmath>

#include "lib/cuda/experts/grouped_costs.h"
#include "lib/cuda/gemm/cost_model.h"

namespace qk::cuda {
namespace {

constexpr int kInvariantRows = 32;  // of a piece, where the tiling must not depend on the load
constexpr int kMostRows = 128;      // likewise, on mma.sync
constexpr int kRivalRows = 16;      // up to which that is tried beside wgmma

double real(int64_t value) { return static_cast<double>(value); }

double chance_of_choice(const Load &load) {
  return std::min(real(load.top_k) / load.id_count, 1.0);
}

// With a CTA for each task, this is a dense product with every piece's weights stacked.
std::vector<GroupedTiling> stacked_tilings(DeviceLimits device, const GroupedProblem &problem,
                                           int rows, double pieces) {
  device.has_wgmma = false;
  WeightFormat stacked = problem.format;
  stacked.n = std::min(round_up(stacked.n, kBandRows) * std::max<int64_t>(std::llround(pieces), 1),
                       kMaxDimension);
  std::vector<GroupedTiling> tilings;
  const Needs needs{.exact = problem.exact,
                    .any_m = problem.byte_x && problem.batch_invariant,
                    .byte_x = problem.byte_x && mma::byte_x_modes(stacked.traits()).channel};
  for (const Tiling &tiling : candidate_tilings(device, stacked, rows, needs)) {
    const int most_rows = std::visit([](const auto &any) { return any.x_rows; }, tiling);
    tilings.push_back({tiling, std::min(rows, most_rows),
                       estimate_cycles(work_of(device, stacked, rows, tiling))});
  }
  return tilings;
}

void add_rivals(const DeviceLimits &device, const GroupedProblem &problem, int rows,
                std::vector<GroupedTiling> &tilings) {
  for (GroupedTiling rival : stacked_tilings(device, problem, rows, 1)) {
    if (const auto *tiling = std::get_if<gemv::Tiling>(&rival.tiling)) {
      rival.cycles = grouped_cycles(device, problem, *tiling, rival.piece_rows);
      tilings.push_back(rival);
    }
  }
}

// None splits k, so all give the same bits. Small tasks, in several CTAs on each SM, end together.
void add_persistent_tilings(const DeviceLimits &device, const GroupedProblem &problem,
                            wgmma::Tiling tiling, std::vector<GroupedTiling> &tilings) {
  const TileLayout layout(problem.format);
  const wgmma::Budget budget = tiling.budget(layout);
  const int together = tiling.paired ? 2 : 1;
  for (int bands = budget.max_bands; bands > 0; --bands) {
    tiling.n_tasks = static_cast<int>(round_up(ceil_div(layout.bands, bands), together));
    if (tiling.n_tasks > layout.bands || tiling.task_bands(layout) < bands) {
      continue;
    }
    const int room = tiling.paired || budget.consumer_registers != 0
                         ? 1
                         : device.resident_ctas(0, tiling.warps(layout), budget.registers);
    for (int sharers = 1; sharers <= room; ++sharers) {
      tiling.ctas = device.resident_clusters[together] * together * sharers;
      if (tiling.ctas > 0 && size_rings(tiling, layout, device.shared_bytes_for(sharers))) {
        tilings.push_back({tiling, tiling.x_rows, grouped_cycles(device, problem, tiling)});
      }
    }
  }
}

}  // namespace

double Load::choices() const {
  return std::min(experts, id_count) * real(tokens) * chance_of_choice(*this);
}

double Load::touched() const {
  return std::min(experts, id_count) * (1 - std::pow(1 - chance_of_choice(*this), real(tokens)));
}

// They are nearly normal.
Load::Counts Load::counts() const {
  constexpr std::array kQuantiles = {0.08, 0.24, 0.40, 0.58, 0.78, 1.01, 1.32, 1.86};
  const double chance = chance_of_choice(*this);
  const double deviation = std::sqrt(real(tokens) * chance * (1 - chance));
  const double mean = choices() / touched();
  Counts counts{};
  for (size_t i = 0; i < counts.size(); ++i) {
    const double quantile = kQuantiles[i / 2] * (i % 2 == 0 ? 1 : -1);
    counts[i] = static_cast<int>(std::lround(std::max(mean + quantile * deviation, 1.0)));
  }
  std::ranges::sort(counts);
  return counts;
}

std::vector<GroupedTiling> grouped_tilings(const DeviceLimits &device,
                                           const GroupedProblem &problem) {
  const Load &load = problem.load;
  std::vector<GroupedTiling> tilings;
  const auto add_sizes = [&](std::span<const int> sizes, bool byte_x) {
    for (const int x_rows : sizes) {
      add_persistent_tilings(device, problem, {.x_rows = x_rows, .byte_x = byte_x}, tilings);
      if (problem.may_gather) {
        add_persistent_tilings(device, problem,
                               {.x_rows = x_rows, .byte_x = byte_x, .gathers = true}, tilings);
      }
      if (wgmma::can_pair(x_rows)) {
        add_persistent_tilings(device, problem,
                               {.x_rows = x_rows, .paired = true, .byte_x = byte_x}, tilings);
      }
    }
  };
  if (problem.sorted && device.has_wgmma) {
    if (problem.byte_x) {
      add_sizes(
          wgmma::byte_x_row_sizes_for(problem.format.traits(), TileLayout(problem.format).mode),
          true);
    }
    if (!problem.exact && !(problem.byte_x && problem.batch_invariant)) {
      add_sizes(wgmma::x_row_sizes(problem.format.traits()), false);
    }
  }
  // Of a piece that holds nearly any expert's choices.
  const int rows = std::min(
      static_cast<int>(round_up(int64_t{load.counts().back()} * problem.x_rows, kPatchXRows)),
      kMostRows);
  if (!problem.sorted) {
    tilings = stacked_tilings(device, problem, 1, load.choices());
  } else if (tilings.empty()) {
    tilings = problem.batch_invariant
                  ? stacked_tilings(device, problem, kInvariantRows, load.experts)
                  : stacked_tilings(device, problem, rows, expected_pieces(problem, rows));
  } else if (!problem.batch_invariant && rows <= kRivalRows) {
    add_rivals(device, problem, rows, tilings);
  }
  std::ranges::stable_sort(tilings, {}, &GroupedTiling::cycles);
  return tilings;
}

}  // namespace qk::cuda
