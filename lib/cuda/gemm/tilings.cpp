#include "lib/cuda/gemm/tilings.h"

#include <algorithm>

namespace qk::cuda {
namespace {

// On Hopper both families are tried over this range of m, and only one outside it.
constexpr int64_t kLeastWgmmaRows = 9;
constexpr int64_t kMostMmaRows = 32;

// CTAs start wherever there is room. With more room than the grid needs, the next kernel's CTAs
// can start early, but they crowd some SMs while others idle. So a tiling asks for
// enough shared memory to leave room for just its own CTAs, or for twice as many.
void add_with_limited_room(const DeviceLimits &device, const TileLayout &layout, int64_t m,
                           mma::Tiling tiling, std::vector<Tiling> &tilings) {
  const int fitting = device.ctas_fitting(mma::Memory(layout, tiling, m).total_bytes);
  const int64_t own = ceil_div(tiling.tasks(layout, m) * tiling.cluster, device.sm_count);
  for (const int64_t room : {own, 2 * own}) {
    const bool limits = device.has_clusters && fitting > room;
    tiling.least_shared_bytes = limits ? device.shared_bytes_limiting(static_cast<int>(room)) : 0;
    if (fitting > 0) {
      tilings.emplace_back(tiling);
    }
    if (!limits) {
      return;
    }
  }
}

void add_mma_tilings(const DeviceLimits &device, const TileLayout &layout, int64_t m, int x_rows,
                     std::vector<Tiling> &tilings) {
  constexpr int kLeastWarps = 4;  // one for each scheduler
  for (const int slice_warps : {1, 2, 3, 4, 6, 7, 8}) {
    for (int k_slices = 1; k_slices * slice_warps <= mma::max_warps(x_rows); k_slices *= 2) {
      for (int cluster = 1; cluster <= kMaxCluster && device.resident_clusters[cluster] > 0;
           cluster *= 2) {
        const mma::Tiling tiling{x_rows, slice_warps, k_slices, cluster};
        const bool needless_cluster =
            cluster > 1 && tiling.tasks(layout, m) * cluster > int64_t{4} * device.sm_count;
        if (tiling.warps() >= kLeastWarps && tiling.k_ways() <= layout.tiles && !needless_cluster) {
          add_with_limited_room(device, layout, m, tiling, tilings);
        }
      }
    }
  }
}

void add_wgmma_tilings(const DeviceLimits &device, const TileLayout &layout, int64_t m,
                       wgmma::Tiling tiling, std::vector<Tiling> &tilings) {
  const int64_t m_tasks = ceil_div(m, tiling.x_rows);
  const int together = tiling.paired ? 2 : 1;
  tiling.ctas = device.resident_clusters[tiling.cluster * together] * together;
  if (tiling.ctas == 0 || tiling.k_slices * tiling.cluster > layout.tiles) {
    return;
  }
  for (int bands = wgmma::budget_for(tiling.x_rows).max_consumers / tiling.k_slices; bands > 0;
       --bands) {
    const int64_t least_n_tasks = round_up(ceil_div(layout.bands, bands), together);
    if (least_n_tasks > layout.bands) {
      continue;
    }
    const int64_t waves = ceil_div(least_n_tasks * m_tasks, tiling.ctas);
    // More and smaller n_tasks, as far as they fill the last wave.
    tiling.n_tasks = static_cast<int>(
        std::clamp<int64_t>(waves * tiling.ctas / m_tasks, least_n_tasks, layout.bands) / together *
        together);
    if (tiling.task_bands(layout) < bands || (tiling.splits_k() && waves > 2)) {
      continue;
    }
    // With half the shared memory, the next kernel's CTAs can start beside this one's.
    for (const int sharers : {1, 2}) {
      if (size_rings(tiling, layout, device.shared_bytes_for(sharers)) &&
          (sharers == 1 || tiling.x_rows <= 64)) {
        tilings.emplace_back(tiling);
      }
    }
  }
}

// The sizes worth trying: none beyond the first that covers m, nor any far below m and the largest.
std::vector<int> useful_x_rows(std::span<const int> sizes, int64_t m) {
  std::vector<int> useful;
  for (const int size : sizes) {
    if (int64_t{4} * size >= std::min<int64_t>(m, sizes.back())) {
      useful.push_back(size);
    }
    if (size >= m) {
      break;
    }
  }
  return useful;
}

}  // namespace

bool size_rings(wgmma::Tiling &tiling, const TileLayout &layout, int shared_bytes) {
  const wgmma::Memory memory(layout, tiling);
  const int room = shared_bytes - layout.table_bytes - wgmma::Memory::kBarrierBytes;
  const int tile_stages = 2 / wgmma::stage_panels(tiling.x_rows);
  const auto usable = [&](int stages) {
    return std::min(stages, wgmma::kMaxStages) / tiling.k_slices * tiling.k_slices;
  };
  tiling.x_stages = usable(room * tile_stages /
                           (memory.x.stage_bytes * tile_stages + memory.weights.stage_bytes));
  tiling.weight_stages =
      usable((room - tiling.x_stages * memory.x.stage_bytes) / memory.weights.stage_bytes);
  return std::min(tiling.x_stages / tile_stages, tiling.weight_stages) >= 2 * tiling.k_slices &&
         wgmma::Memory(layout, tiling).total_bytes <= shared_bytes;
}

std::vector<Tiling> candidate_tilings(const DeviceLimits &device, const WeightFormat &format,
                                      int64_t m, bool exact) {
  const TileLayout layout(format);
  const auto mma_sizes = mma::x_row_sizes(format.traits());
  std::vector<Tiling> tilings;
  const bool has_wgmma = device.has_wgmma && !exact;
  if (!has_wgmma || m <= kMostMmaRows) {
    for (const int x_rows : useful_x_rows(mma_sizes, m)) {
      // A CTA of 8 would decode the weights again for little work.
      if (x_rows >= std::min<int64_t>(m, 16) && !(exact && mma::scales_weights(x_rows))) {
        add_mma_tilings(device, layout, m, x_rows, tilings);
      }
    }
  }
  if (has_wgmma && m >= kLeastWgmmaRows) {
    for (const int x_rows : useful_x_rows(wgmma::x_row_sizes(format.traits()), m)) {
      if (wgmma::can_pair(x_rows)) {
        add_wgmma_tilings(device, layout, m, {.x_rows = x_rows, .paired = true}, tilings);
      }
      const int most_slices = wgmma::stage_panels(x_rows) == 2 ? 2 : 1;
      for (int k_slices = 1; k_slices <= most_slices; k_slices *= 2) {
        for (int cluster = 1; cluster <= kMaxCluster; ++cluster) {
          add_wgmma_tilings(device, layout, m,
                            {.x_rows = x_rows, .cluster = cluster, .k_slices = k_slices}, tilings);
        }
      }
    }
  }
  if (tilings.empty()) {
    tilings.emplace_back(mma::Tiling{.x_rows = mma_sizes[1]});  // one warp, which fits any card
  }
  return tilings;
}

}  // namespace qk::cuda
