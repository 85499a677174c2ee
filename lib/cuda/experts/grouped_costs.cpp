// The constants are in cycles, and were fitted to `qkernels_bench_experts --sweep` on an H100.
#include "lib/cuda/experts/grouped_costs.h"

#include <algorithm>
#include <cmath>

namespace qk::cuda {
namespace {

double real(int64_t value) { return static_cast<double>(value); }

// What sorting is expected to make, for pieces of up to some rows.
struct Pieces {
  double touched;
  double count = 0;
  double width = 0;  // the mean of their instructions'
  double rows;       // likewise of their own

  Pieces(const GroupedProblem &problem, int most_rows, bool byte_x)
      : touched(problem.load.touched()) {
    // Where x has groups, a warpgroup that has no rows does nothing.
    const bool has_groups = byte_x && x_has_groups(TileLayout(problem.format).mode);
    const int step = has_groups ? wgmma::swapped_warpgroup_rows(most_rows) : wgmma::kWidthStep;
    const int least = has_groups ? step : wgmma::least_width(most_rows, byte_x);
    const auto width_of = [&](int piece) {
      return std::max<int64_t>(round_up(piece, step), least);
    };
    const Load::Counts counts = problem.load.counts();
    for (const int choices : counts) {
      const int all = choices * problem.x_rows;
      const auto pieces = static_cast<int>(ceil_div(all, most_rows));
      const int size = Sweep::piece_rows_for(all, pieces, most_rows);
      count += pieces;
      width += real((pieces - 1) * width_of(size) + width_of(all - (pieces - 1) * size));
    }
    width /= count;
    count *= touched / real(std::ssize(counts));
    rows = problem.load.choices() * problem.x_rows / count;
  }
};

constexpr double kReach = 0.9;    // of the card's bandwidth
constexpr double kL2Byte = 2e-5;  // for the whole card

// The slowest of reading the weights, the busiest SM's instructions, and one CTA's chain of tiles.
double slowest(const DeviceLimits &device, const TileLayout &layout, const Pieces &pieces,
               double reach, double issue, double chain) {
  constexpr double kSharpness = 12;
  const double memory =
      pieces.touched * real(layout.table_at) / device.memory_bytes_per_cycle / reach;
  return std::pow(
      std::pow(memory, kSharpness) + std::pow(issue, kSharpness) + std::pow(chain, kSharpness),
      1 / kSharpness);
}

// To write a copy of x for each choice, and read it again, where a kernel could have gathered it.
double copying_cycles(const DeviceLimits &device, const GroupedProblem &problem, bool byte_x) {
  constexpr double kPasses = 1.3;  // since L2 keeps some
  const double bytes = problem.load.choices() * real(problem.format.stored_k) * (byte_x ? 1 : 2);
  return problem.may_gather ? kPasses * bytes / device.memory_bytes_per_cycle : 0;
}

// For a kernel that reads two bytes of each element, and writes one.
double quantizing_cycles(const DeviceLimits &device, const GroupedProblem &problem) {
  constexpr double kLaunch = 6000;
  constexpr double kRow = 0.5;
  const double rows = problem.may_gather ? real(problem.load.tokens) : problem.load.choices();
  return kLaunch +
         rows * (kRow + 3 * real(problem.format.stored_k) / device.memory_bytes_per_cycle);
}

}  // namespace

double grouped_cycles(const DeviceLimits &device, const GroupedProblem &problem,
                      const wgmma::Tiling &tiling) {
  constexpr double kDecode = 295;      // a band's tile
  constexpr double kRow = 5.6;         // to multiply that by a row of x
  constexpr double kByteDecode = 280;  // the same two with byte x
  constexpr double kByteRow = 3.7;
  constexpr double kGroupedRow = 3.25;  // where x has groups
  constexpr double kGather = 1.7;       // a row of a panel
  constexpr double kRound = 150;        // for each of a CTA's tiles, however many bands it has
  constexpr double kLoneRound = 680;  // from one of a warp's tiles to its next, beyond multiplying
  constexpr double kTask = 1200;      // to begin and end one
  constexpr double kPairing = 570;    // more
  constexpr double kWrite = 3.7;      // a band, for a row of x
  constexpr double kByteWrite = 5.8;
  constexpr double kLaunch = 2600;  // more than gemv's
  constexpr double kTail = 0.45;    // tasks that the busiest worker has above the mean
  const TileLayout layout(problem.format);
  const Pieces pieces(problem, tiling.x_rows, tiling.byte_x);
  const double tasks = pieces.count * tiling.n_tasks;
  const double bands =
      tiling.has_groups(layout) ? wgmma::kSwappedBands : real(layout.bands) / tiling.n_tasks;
  const double sharers = std::ceil(real(tiling.ctas) / device.sm_count);
  const auto busiest = [&](int workers) { return std::max(tasks / workers + kTail, 1.0); };
  const bool byte_x = tiling.byte_x;
  const double decoding = byte_x ? kByteDecode : kDecode;
  const double byte_row = x_has_groups(layout.mode) ? kGroupedRow : kByteRow;
  const double multiplying = (byte_x ? byte_row : kRow) * pieces.width;
  const double gathering = tiling.gathers ? kGather * pieces.rows * tile_panels(byte_x) : 0;
  const double ending = kTask + (tiling.paired ? kPairing : 0) +
                        (byte_x ? kByteWrite : kWrite) * bands * tiling.x_rows;

  const double issue =
      busiest(device.sm_count) *
      (layout.tiles * (kRound + gathering + bands * std::hypot(decoding, multiplying)) +
       ending / sharers);
  const double chain = busiest(tiling.ctas) * (layout.tiles * (kLoneRound + multiplying) + ending);
  const double x_bytes =
      tasks * tiling.x_rows * layout.tiles * tile_panels(byte_x) * kPanelRowBytes;
  const double l2_bytes = pieces.count * real(layout.table_at) + x_bytes / (tiling.paired ? 2 : 1);
  const double preparing = (byte_x ? quantizing_cycles(device, problem) : 0) +
                           (tiling.gathers ? 0 : copying_cycles(device, problem, byte_x));
  return kLaunch + preparing + kL2Byte * l2_bytes +
         slowest(device, layout, pieces, kReach, issue, chain);
}

// The number of CTAs varies with the routing, so no last wave is reliably full.
double grouped_cycles(const DeviceLimits &device, const GroupedProblem &problem,
                      const gemv::Tiling &tiling, int piece_rows) {
  constexpr double kDecode = 250;  // a strip's tile
  constexpr double kRow = 12;      // to multiply that by a row of x
  constexpr double kRound = 1700;  // from one of a warp's tiles to its next
  constexpr double kSetUp = 100;   // of a warp
  constexpr double kBarrier = 18;  // more, for each warp of its CTA
  constexpr double kTurn = 10000;  // from a CTA's end to the first tile of the next in its place
  constexpr double kTail = 0.25;   // of a CTA's time, while the card runs dry
  constexpr double kIdle = 0.35;   // of the bandwidth, times the share of warps that are idle
  const TileLayout layout(problem.format);
  const Pieces pieces(problem, piece_rows, false);
  // Large CTAs leave room unused, and more of it while one ends and the next begins.
  const int room = DeviceLimits::resident_warps(gemv::max_registers(tiling.x_rows, layout));
  const double idle = (room % tiling.warps() + std::max(tiling.warps() - 8, 0) / 4.0) / room;
  const double tasks = pieces.count * real(tiling.tasks(layout, 1));
  const double task =
      real(tiling.task_strips(layout)) * layout.tiles * (kDecode + kRow * tiling.x_rows) +
      tiling.warps() * (kSetUp + kBarrier * tiling.warps());
  const double issue = tasks * task / (kSchedulers * device.sm_count);
  const double chain = real(ceil_div(layout.tiles, tiling.k_slices)) * kRound;
  // With two patches, an SM has too few CTAs to hide each other's turns.
  const int places = device.sm_count * (room / tiling.warps());
  const double turns = tiling.x_rows > kPatchXRows ? std::max(tasks / places - 1, 0.0) : 0;
  const double chains = chain + turns * (kTurn + chain);
  const double x_bytes = tasks * pieces.rows * layout.tiles * kTileRowBytes;
  return kL2Byte * (pieces.count * real(layout.table_at) + x_bytes) +
         slowest(device, layout, pieces, kReach * (1 - kIdle * idle), issue, chains) +
         kTail * chain + copying_cycles(device, problem, false);
}

double expected_pieces(const GroupedProblem &problem, int most_rows) {
  return Pieces(problem, most_rows, false).count;
}

}  // namespace qk::cuda
