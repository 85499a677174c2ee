#include "lib/cuda/experts/grouped_tilings.h"

#include <algorithm>
#include <cmath>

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
  for (const Tiling &tiling : candidate_tilings(device, stacked, rows, {.exact = problem.exact})) {
    const int most_rows = std::visit([](const auto &any) { return any.x_rows; }, tiling);
    tilings.push_back({tiling, std::min(rows, most_rows),
                       estimate_cycles(work_of(device, stacked, rows, tiling))});
  }
  return tilings;
}

// What sorting is expected to make, for pieces of up to some rows.
struct Pieces {
  double touched;
  double count = 0;
  double width = 0;  // the mean of their instructions'
  double rows;       // likewise of their own

  Pieces(const GroupedProblem &problem, int most_rows) : touched(problem.load.touched()) {
    const Load::Counts counts = problem.load.counts();
    for (const int choices : counts) {
      const int all = choices * problem.x_rows;
      const auto pieces = static_cast<int>(ceil_div(all, most_rows));
      const int size = Sweep::piece_rows_for(all, pieces, most_rows);
      const int last = static_cast<int>(round_up(all - (pieces - 1) * size, wgmma::kWidthStep));
      const int least = wgmma::least_width(most_rows);
      count += pieces;
      width += (pieces - 1) * std::max(size, least) + std::max(last, least);
    }
    width /= count;
    count *= touched / real(std::ssize(counts));
    rows = problem.load.choices() * problem.x_rows / count;
  }
};

// In cycles, fitted to `qkernels_bench_experts --sweep` on an H100.
constexpr double kL2Byte = 2e-5;  // for the whole card

// The slowest of reading the weights, the busiest SM's instructions, and one CTA's chain of tiles.
double slowest(const DeviceLimits &device, const TileLayout &layout, const Pieces &pieces,
               double issue, double chain) {
  constexpr double kReach = 0.9;  // of the card's bandwidth
  constexpr double kSharpness = 12;
  const double memory =
      pieces.touched * real(layout.table_at) / device.memory_bytes_per_cycle / kReach;
  return std::pow(
      std::pow(memory, kSharpness) + std::pow(issue, kSharpness) + std::pow(chain, kSharpness),
      1 / kSharpness);
}

double persistent_cycles(const DeviceLimits &device, const TileLayout &layout, const Pieces &pieces,
                         const wgmma::Tiling &tiling) {
  constexpr double kDecode = 295;     // a band's tile
  constexpr double kRow = 5.6;        // to multiply that by a row of x
  constexpr double kRound = 150;      // for each of a CTA's tiles, however many bands it has
  constexpr double kLoneRound = 680;  // from one of a warp's tiles to its next, beyond multiplying
  constexpr double kTask = 1200;      // to begin and end one
  constexpr double kPairing = 570;    // more
  constexpr double kWrite = 3.7;      // a band, for a row of x
  constexpr double kLaunch = 2600;    // more than gemv's
  constexpr double kTail = 0.45;      // tasks that the busiest worker has above the mean
  const double tasks = pieces.count * tiling.n_tasks;
  const double bands = real(layout.bands) / tiling.n_tasks;
  const double sharers = std::ceil(real(tiling.ctas) / device.sm_count);
  const auto busiest = [&](int workers) { return std::max(tasks / workers + kTail, 1.0); };
  const double multiplying = kRow * pieces.width;
  const double ending = kTask + (tiling.paired ? kPairing : 0) + kWrite * bands * tiling.x_rows;

  const double issue =
      busiest(device.sm_count) *
      (layout.tiles * (kRound + bands * std::hypot(kDecode, multiplying)) + ending / sharers);
  const double chain = busiest(tiling.ctas) * (layout.tiles * (kLoneRound + multiplying) + ending);
  const double x_bytes = tasks * tiling.x_rows * layout.tiles * kTileRowBytes;
  const double l2_bytes = pieces.count * real(layout.table_at) + x_bytes / (tiling.paired ? 2 : 1);
  return kLaunch + kL2Byte * l2_bytes + slowest(device, layout, pieces, issue, chain);
}

// On the same scale. The number of CTAs varies with the routing, so no last wave is reliably full.
double gemv_cycles(const DeviceLimits &device, const TileLayout &layout, const Pieces &pieces,
                   const gemv::Tiling &tiling) {
  constexpr double kDecode = 250;  // a strip's tile
  constexpr double kRow = 12;      // to multiply that by a row of x
  constexpr double kRound = 1700;  // from one of a warp's tiles to its next
  constexpr double kSetUp = 100;   // of a warp
  constexpr double kBarrier = 18;  // more, for each warp of its CTA
  constexpr double kTail = 0.25;   // of a CTA's time, while the card runs dry
  const double tasks = pieces.count * real(tiling.tasks(layout, 1));
  const double task =
      real(tiling.task_strips(layout)) * layout.tiles * (kDecode + kRow * tiling.x_rows) +
      tiling.warps() * (kSetUp + kBarrier * tiling.warps());
  const double issue = tasks * task / (kSchedulers * device.sm_count);
  const double chain = real(ceil_div(layout.tiles, tiling.k_slices)) * kRound;
  const double x_bytes = tasks * pieces.rows * layout.tiles * kTileRowBytes;
  return kL2Byte * (pieces.count * real(layout.table_at) + x_bytes) +
         slowest(device, layout, pieces, issue, chain) + kTail * chain;
}

void add_rivals(const DeviceLimits &device, const GroupedProblem &problem, int rows,
                std::vector<GroupedTiling> &tilings) {
  for (GroupedTiling rival : stacked_tilings(device, problem, rows, 1)) {
    if (const auto *tiling = std::get_if<gemv::Tiling>(&rival.tiling)) {
      rival.cycles = gemv_cycles(device, TileLayout(problem.format),
                                 Pieces(problem, rival.piece_rows), *tiling);
      tilings.push_back(rival);
    }
  }
}

// None splits k, so all give the same bits. Small tasks, in several CTAs on each SM, end together.
void add_persistent_tilings(const DeviceLimits &device, const GroupedProblem &problem,
                            wgmma::Tiling tiling, std::vector<GroupedTiling> &tilings) {
  const TileLayout layout(problem.format);
  const Pieces pieces(problem, tiling.x_rows);
  const wgmma::Budget budget = wgmma::budget_for(tiling.x_rows);
  const int together = tiling.paired ? 2 : 1;
  for (int bands = budget.max_consumers; bands > 0; --bands) {
    tiling.n_tasks = static_cast<int>(round_up(ceil_div(layout.bands, bands), together));
    if (tiling.n_tasks > layout.bands || tiling.task_bands(layout) < bands) {
      continue;
    }
    const int room =
        tiling.paired || budget.consumer_registers != 0
            ? 1
            : device.resident_ctas(0, budget.threads(bands) / kWarpSize, budget.registers);
    for (int sharers = 1; sharers <= room; ++sharers) {
      tiling.ctas = device.resident_clusters[together] * together * sharers;
      if (tiling.ctas > 0 && size_rings(tiling, layout, device.shared_bytes_for(sharers))) {
        tilings.push_back(
            {tiling, tiling.x_rows, persistent_cycles(device, layout, pieces, tiling)});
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
  if (problem.sorted && device.has_wgmma && !problem.exact) {
    for (const int x_rows : wgmma::x_row_sizes(problem.format.traits())) {
      add_persistent_tilings(device, problem, {.x_rows = x_rows}, tilings);
      if (wgmma::can_pair(x_rows)) {
        add_persistent_tilings(device, problem, {.x_rows = x_rows, .paired = true}, tilings);
      }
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
                  : stacked_tilings(device, problem, rows, Pieces(problem, rows).count);
  } else if (!problem.batch_invariant && rows <= kRivalRows) {
    add_rivals(device, problem, rows, tilings);
  }
  std::ranges::stable_sort(tilings, {}, &GroupedTiling::cycles);
  return tilings;
}

}  // namespace qk::cuda
