// A launch takes as long as the slowest of five things, blended so that a near second counts too:
//
//   memory     reading the weights once, at the card's bandwidth
//   issue      decoding and multiplying, on the SM with the most work
//   chain      one warp's tiles, one after another
//   copies     one producer thread's, a tile at a time
//   latency    waiting for DRAM, with only as many tiles in flight as a ring holds
//
// To that come the traffic from L2, and the costs of starting and finishing each wave of CTAs.
#include "lib/cuda/gemm/cost_model.h"

#include <algorithm>
#include <cmath>

namespace qk::cuda {
namespace {

double real(int64_t value) { return static_cast<double>(value); }

// What the model needs to know of a tiling of any family.
struct Grid {
  FamilyCosts Costs::*family;
  int x_rows;
  int k_slices;
  int cluster = 1;
  int strips;          // of a CTA
  int working_warps;   // likewise
  int resident;        // CTAs that fit on an SM
  int ring_tiles = 0;  // in flight for each k-slice, if there is a ring
  int64_t tasks;
  int64_t x_rows_read;  // by a CTA
  int x_readers = 1;    // in a CTA, that each fetch x for themselves
  // Where one CTA on each SM goes from task to task, the strips of the busiest.
  int64_t persistent_strips = 0;
  bool paired = false;
  bool reads_every_span = true;
};

Grid grid_of(const DeviceLimits &device, const TileLayout &layout, int64_t m, int gain_size,
             const gemv::Tiling &tiling) {
  const auto bytes = static_cast<int>(gemv::Memory(layout, tiling, m, gain_size).total_bytes);
  return {.family = &Costs::gemv,
          .x_rows = tiling.x_rows,
          .k_slices = tiling.k_slices,
          .strips = tiling.task_strips(layout),
          .working_warps = tiling.warps(),
          .resident = device.resident_ctas(bytes, tiling.warps(),
                                           gemv::max_registers(tiling.x_rows, layout)),
          .tasks = tiling.tasks(layout, m),
          .x_rows_read = std::min<int64_t>(m, tiling.x_rows),
          .x_readers = gain_size == 0 ? tiling.slice_warps : 1,
          .reads_every_span = !tiling.one_row};
}

Grid grid_of(const DeviceLimits &device, const TileLayout &layout, int64_t m, int /*gain_size*/,
             const mma::Tiling &tiling) {
  return {.family = tiling.byte_x ? &Costs::byte_mma : &Costs::mma,
          .x_rows = tiling.x_rows,
          .k_slices = tiling.k_slices,
          .cluster = tiling.cluster,
          .strips = tiling.task_strips(),
          .working_warps = tiling.warps(),
          .resident = device.resident_ctas(mma::Memory(layout, tiling, m).total_bytes,
                                           tiling.warps(), mma::max_registers(tiling.x_rows)),
          .ring_tiles = mma::kStages - 1,
          .tasks = tiling.tasks(layout, m),
          .x_rows_read = std::min<int64_t>(m, tiling.x_rows)};
}

Grid grid_of(const DeviceLimits &device, const TileLayout &layout, int64_t m, int /*gain_size*/,
             const wgmma::Tiling &tiling) {
  const int bands = tiling.multiplied_bands(layout);
  const int64_t m_tasks = ceil_div(m, tiling.x_rows);
  const wgmma::Budget budget = tiling.budget(layout);
  const auto byte_family =
      x_has_groups(layout.mode)
          ? &Costs::byte_groups
          : (layout.mode == ScaleMode::kChannel ? &Costs::byte_channel : &Costs::byte_tile);
  Grid grid{.family = tiling.byte_x ? byte_family : &Costs::wgmma,
            .x_rows = tiling.x_rows,
            .k_slices = tiling.k_slices,
            .cluster = tiling.cluster,
            .strips = bands * kBandStrips,
            .working_warps = tiling.k_slices * tiling.slice_warps(layout),
            .resident = device.resident_ctas(wgmma::Memory(layout, tiling).total_bytes,
                                             tiling.warps(layout), budget.registers),
            .ring_tiles = tiling.weight_stages / tiling.k_slices,
            .tasks = tiling.n_tasks * m_tasks,
            .x_rows_read = ceil_div(m, m_tasks),
            .paired = tiling.paired};
  if (!tiling.splits_k()) {
    // Every task has all these bands, or one fewer.
    const int64_t full_tasks =
        tiling.has_groups(layout)
            ? grid.tasks
            : (layout.bands - int64_t{tiling.n_tasks} * (bands - 1)) * m_tasks;
    grid.persistent_strips = kBandStrips * (ceil_div(grid.tasks, tiling.ctas) * (bands - 1) +
                                            ceil_div(full_tasks, tiling.ctas));
  }
  return grid;
}

int64_t ctas_on_busiest(const DeviceLimits &device, const Grid &grid) {
  const int clusters = device.resident_clusters[grid.cluster];
  if (grid.resident == 1) {
    return ceil_div(grid.tasks, clusters);
  }
  const int out_of_reach = device.sm_count - clusters * grid.cluster;
  return ceil_div(grid.tasks * grid.cluster + out_of_reach, device.sm_count);
}

double Costs::*harder_decoding(const FormatTraits &traits) {
  if (traits.value_table >= 0) {
    return &Costs::value_table;
  }
  return traits.decode_cost == DecodeCost::kBytes ? &Costs::bytes : nullptr;
}

double blended_maximum(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) {
    sum += time * time * time * time;
  }
  return std::sqrt(std::sqrt(sum));
}

}  // namespace

Work work_of(const DeviceLimits &device, const WeightFormat &format, int64_t m,
             const Tiling &tiling, const Needs &needs) {
  const TileLayout layout(format);
  const int gain_size = needs.gain_size;
  const bool byte_x = has_byte_x(tiling);
  const Grid grid = std::visit(
      [&](const auto &chosen) { return grid_of(device, layout, m, gain_size, chosen); }, tiling);
  const bool persistent = grid.persistent_strips != 0;
  const int64_t busiest = ctas_on_busiest(device, grid);
  const int64_t together = persistent ? 1 : std::min<int64_t>(grid.resident, busiest);
  const double rounds = real(ceil_div(layout.tiles, int64_t{grid.k_slices} * grid.cluster));
  const double x_bytes =
      real(grid.x_rows_read) * layout.tiles * tile_panels(byte_x) * kPanelRowBytes;
  return {
      .family = grid.family,
      .harder = byte_x ? nullptr : harder_decoding(format.traits()),
      .passes = format.traits().has_residual() ? 2.0 : 1.0,
      .further_spans = grid.reads_every_span ? layout.spans - 1.0 : 0.0,
      .x_rows = real(grid.x_rows),
      .memory_cycles = real(layout.table_at) / device.memory_bytes_per_cycle,
      .l2_bytes = real(layout.table_at) * real(ceil_div(m, grid.x_rows) - 1) +
                  real(grid.tasks) * grid.x_readers * x_bytes / (grid.paired ? 2 : 1),
      .scheduler_tiles = real(persistent ? grid.persistent_strips : busiest * grid.strips) *
                         grid.k_slices * rounds / kSchedulers,
      .scheduler_warps = real(grid.working_warps * together) / kSchedulers,
      .started_warps = real(grid.working_warps * (persistent ? 1 : busiest)) / kSchedulers,
      .shared_runs = real(persistent ? 1 : busiest) *
                     (layout.table_bytes + (gain_size == 0 ? 0 : x_bytes)) / kLaneBytes,
      .waves = real(ceil_div(busiest, together)),
      .rounds = rounds,
      .round_trips = grid.ring_tiles == 0 ? 0 : std::max(rounds / grid.ring_tiles - 1, 0.0),
      .produced_tiles = std::holds_alternative<wgmma::Tiling>(tiling) ? rounds * grid.k_slices : 0,
      .sums_kilobytes = 4e-3 * grid.k_slices * grid.strips * kStripRows * real(grid.x_rows_read),
      .quantized_bytes = byte_x && !needs.staged ? real(m * format.stored_k) : 0,
      .cluster = grid.cluster,
      .paired = grid.paired};
}

double estimate_cycles(const Work &work, const Costs &costs) {
  const FamilyCosts &family = costs.*work.family;
  const double harder = work.harder != nullptr ? costs.*work.harder : 0;
  const double decoding =
      work.passes * family.tile * (1 + harder) + work.further_spans * family.span;
  const double multiplying = family.x_row * work.x_rows;
  // The two overlap, but only in part.
  const double tile = std::sqrt(decoding * decoding + multiplying * multiplying);
  const double issue = work.scheduler_tiles * tile * (1 + family.lone_warp / work.scheduler_warps) +
                       work.started_warps * costs.warp + work.shared_runs * costs.shared_run;
  const double streaming = blended_maximum({costs.memory * work.memory_cycles, issue,
                                            work.waves * work.rounds * (family.round + tile),
                                            work.waves * work.produced_tiles * costs.produced_tile,
                                            work.waves * work.round_trips * costs.dram_latency});
  return streaming + family.l2_byte * work.l2_bytes +
         work.waves * (family.wave + work.sums_kilobytes * costs.sums_kilobyte) +
         (work.cluster > 1 ? costs.cluster + costs.cluster_cta * work.cluster : 0) +
         (work.quantized_bytes > 0 ? costs.quantizing + costs.quantized_byte * work.quantized_bytes
                                   : 0) +
         (work.paired ? costs.pairing : 0);
}

}  // namespace qk::cuda
