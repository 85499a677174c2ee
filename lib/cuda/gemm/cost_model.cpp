// A launch takes as long as the slowest of four things, blended so that a near second counts too:
//
//   memory     reading the weights once, at the card's bandwidth
//   issue      decoding and multiplying, on the SM with the most work
//   chain      one warp's tiles, one after another
//   latency    waiting for DRAM, with only as many tiles in flight as the ring holds
//
// To that come the traffic from L2, and the costs of starting and finishing each wave of CTAs.
#include "lib/cuda/gemm/cost_model.h"

#include <algorithm>
#include <cmath>

namespace qk::cuda {
namespace {

// In cycles, unless they are factors. They were fitted to sweeps on an H100, for the least loss
// from choosing by them; docs/performance.md says how.
struct Costs {
  double memory_factor;
  double l2_byte;        // for the whole card; its power comes out of the clock
  double tile;           // for one scheduler to decode a strip's tile at 4 bits
  double wider_tile;     // more at 8 bits
  double lookups;        // more for a codebook, whose residual then doubles it all
  double lone_lookups;   // and more for lone_warp
  double round_lookups;  // and for round
  double x_row;          // to multiply that tile by a row of x
  double lone_warp;      // factor: what a scheduler loses with only one warp
  double round;          // from one of a warp's tiles to its next
  double round_x_row;
  double round_scales;  // more where each tile has scales
  double dram_latency;
  double wave;
  double idle_round;     // for each round of a last wave with no CTAs at all
  double sums_kilobyte;  // to write, with or without a split
  double cluster;
  double cluster_cta;
  double cluster_kilobyte;
  double pairing;
  double no_overlap;      // when the next kernel's CTAs cannot start beside this one's
  double overlap_factor;  // when they can, since they then spread less evenly
};

constexpr Costs kMmaCosts{.memory_factor = 0.916,
                          .l2_byte = 5e-6,
                          .tile = 195,
                          .wider_tile = 56,
                          .lookups = 82,
                          .lone_lookups = 0.8,
                          .round_lookups = 640,
                          .x_row = 8.55,
                          .lone_warp = 0.474,
                          .round = 0,
                          .round_x_row = 10.7,
                          .round_scales = 142,
                          .dram_latency = 2706,
                          .wave = 1690,
                          .idle_round = 1750,
                          .sums_kilobyte = 62.8,
                          .cluster = 3433,
                          .cluster_cta = 400,
                          .cluster_kilobyte = 8.8,
                          .pairing = 0,
                          .no_overlap = 839,
                          .overlap_factor = 1.08};

constexpr Costs kWgmmaCosts{.memory_factor = 0.828,
                            .l2_byte = 2.31e-05,
                            .tile = 269,
                            .wider_tile = 16,
                            .lookups = 127,
                            .lone_lookups = 0.085,
                            .round_lookups = 654,
                            .x_row = 3.9,
                            .lone_warp = 0.031,
                            .round = 239,
                            .round_x_row = 0,
                            .round_scales = 359,
                            .dram_latency = 3319,
                            .wave = 3417,
                            .idle_round = 713,
                            .sums_kilobyte = 17,
                            .cluster = 1564,
                            .cluster_cta = 600,
                            .cluster_kilobyte = 19.4,
                            .pairing = 8215,
                            .no_overlap = 2170,
                            .overlap_factor = 1.043};

// What the model needs to know of a tiling of either family.
struct Work {
  const Costs &costs;
  int x_rows;
  int k_slices;
  int cluster;
  int strips;         // of a CTA
  int working_warps;  // likewise
  int resident;       // CTAs that fit on an SM
  int ring_tiles;     // in flight for each k-slice
  int64_t tasks;      // tasks
  // Where one CTA on each SM goes from task to task, the strips of the busiest.
  int64_t persistent_strips = 0;
  bool paired = false;
  int64_t x_rows_read = 0;  // by a CTA
};

Work work_of(const DeviceLimits &device, const TileLayout &layout, int64_t m,
             const gemv::Tiling &tiling) {
  return {.costs = kMmaCosts,
          .x_rows = tiling.x_rows,
          .k_slices = tiling.k_slices,
          .cluster = 1,
          .strips = tiling.task_strips(layout),
          .working_warps = tiling.warps(),
          .resident = device.resident_ctas(
              gemv::Memory(layout, tiling, m, false).total_bytes, tiling.warps(),
              gemv::max_registers(tiling.x_rows, layout.bits, layout.mode)),
          .ring_tiles = 2,
          .tasks = tiling.tasks(layout, m),
          .x_rows_read = std::min<int64_t>(m, tiling.x_rows)};
}

Work work_of(const DeviceLimits &device, const TileLayout &layout, int64_t m,
             const mma::Tiling &tiling) {
  return {.costs = kMmaCosts,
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

Work work_of(const DeviceLimits &device, const TileLayout &layout, int64_t m,
             const wgmma::Tiling &tiling) {
  const int bands = tiling.task_bands(layout);
  const int64_t m_tasks = ceil_div(m, tiling.x_rows);
  const wgmma::Budget budget = wgmma::budget_for(tiling.x_rows);
  Work work{.costs = kWgmmaCosts,
            .x_rows = tiling.x_rows,
            .k_slices = tiling.k_slices,
            .cluster = tiling.cluster,
            .strips = bands * kBandStrips,
            .working_warps = tiling.k_slices * bands * kBandStrips,
            .resident = device.resident_ctas(wgmma::Memory(layout, tiling).total_bytes,
                                             budget.threads(tiling.k_slices * bands) / kWarpSize,
                                             budget.registers),
            .ring_tiles = tiling.weight_stages / tiling.k_slices,
            .tasks = tiling.n_tasks * m_tasks,
            .paired = tiling.paired,
            .x_rows_read = ceil_div(m, m_tasks)};
  if (!tiling.splits_k()) {
    // Every part has all these bands, or one fewer.
    const int64_t full_tasks = (layout.bands - int64_t{tiling.n_tasks} * (bands - 1)) * m_tasks;
    work.persistent_strips = kBandStrips * (ceil_div(work.tasks, tiling.ctas) * (bands - 1) +
                                            ceil_div(full_tasks, tiling.ctas));
  }
  return work;
}

int64_t ctas_on_busiest(const DeviceLimits &device, const Work &work) {
  const int clusters = device.resident_clusters[work.cluster];
  if (work.resident == 1) {
    return ceil_div(work.tasks, clusters);
  }
  const int out_of_reach = device.sm_count - clusters * work.cluster;
  return ceil_div(work.tasks * work.cluster + out_of_reach, device.sm_count);
}

double blended_maximum(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) {
    const double cube = time * time * time;
    sum += cube * cube;
  }
  return std::cbrt(std::sqrt(sum));
}

double estimate(const DeviceLimits &device, const FormatTraits &traits, const TileLayout &layout,
                int64_t m, const Work &work) {
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const Costs &costs = work.costs;
  const bool persistent = work.persistent_strips != 0;
  const int64_t busiest = ctas_on_busiest(device, work);
  const int64_t together = persistent ? 1 : std::min<int64_t>(work.resident, busiest);
  const double waves = real(ceil_div(busiest, together));
  const double rounds = real(ceil_div(layout.tiles, int64_t{work.k_slices} * work.cluster));
  const double x_rows = real(work.x_rows_read);

  const double weight_bytes = real(layout.table_at);
  const double l2_bytes =
      weight_bytes * real(ceil_div(m, work.x_rows)) +
      real(work.tasks) * x_rows * layout.tiles * 2 * kTileColumns / (work.paired ? 2 : 1);
  const double scheduler_tiles = real(persistent ? work.persistent_strips : busiest * work.strips) *
                                 work.k_slices * rounds / kSchedulers;
  const double lookups = traits.decode_cost == DecodeCost::kLookups ? 1 : 0;
  const double passes = traits.has_residual() ? 2 : 1;
  const double decoding =
      passes * (costs.tile + lookups * costs.lookups +
                (traits.decode_cost == DecodeCost::kBytes ? costs.wider_tile : 0));
  // Decoding and multiplying overlap, but only in part.
  const double tile_cycles = std::hypot(decoding, costs.x_row * work.x_rows) *
                             (1 + (costs.lone_warp + lookups * costs.lone_lookups) * kSchedulers /
                                      real(work.working_warps * together));
  const double round_cycles = costs.round + costs.round_x_row * work.x_rows +
                              passes * lookups * costs.round_lookups +
                              (layout.mode == ScaleMode::kChannel ? 0 : costs.round_scales);
  const double streaming =
      blended_maximum({costs.memory_factor * weight_bytes / device.memory_bytes_per_cycle,
                       scheduler_tiles * tile_cycles, waves * rounds * round_cycles,
                       waves * std::max(rounds / work.ring_tiles - 1, 0.0) * costs.dram_latency});

  const double sums_kilobytes = 4e-3 * work.k_slices * work.strips * kStripRows * x_rows;
  double overhead = waves * (costs.wave + sums_kilobytes * costs.sums_kilobyte);
  overhead += costs.l2_byte * l2_bytes + (work.paired ? costs.pairing : 0);
  if (work.cluster > 1) {
    overhead += costs.cluster + costs.cluster_cta * work.cluster +
                waves * sums_kilobytes * costs.cluster_kilobyte;
  }
  if (waves > 1 && !persistent) {
    const double places = waves * real(together) * device.sm_count;
    overhead += costs.idle_round * rounds * (1 - real(work.tasks) * work.cluster / places);
  }
  const bool overlaps = work.resident > (persistent ? 1 : busiest);
  return overhead + (overlaps ? streaming * costs.overlap_factor : streaming + costs.no_overlap);
}

}  // namespace

double estimate_cycles(const DeviceLimits &device, const WeightFormat &format, int64_t m,
                       const Tiling &tiling, bool /*has_norm*/) {
  const TileLayout layout(format);
  return std::visit(
      [&](const auto &chosen) {
        return estimate(device, format.traits(), layout, m, work_of(device, layout, m, chosen));
      },
      tiling);
}

}  // namespace qk::cuda
