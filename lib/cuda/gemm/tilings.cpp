#include "lib/cuda/gemm/tilings.h"

#include <algorithm>
#include <set>

#include "kernels/gemm/quantize_x.h"
#include "lib/core/error.h"

namespace qk::cuda {
namespace {

// Where a family has another beside it, it is tried only for these m.
constexpr int64_t kMostGemvRows = 64;
constexpr int64_t kLeastRingRows = 9;  // or 2, where spans are short
constexpr int64_t kMostMmaRows = 32;
constexpr int64_t kLeastByteXRows = 33;

constexpr int kLeastWarps = 4;  // one for each scheduler

// Small CTAs fill the card best. But the strips of a CTA share the work of a norm or of tables.
std::set<int> useful_slice_warps(const DeviceLimits &device, const TileLayout &layout, int x_rows,
                                 const Needs &needs) {
  std::set<int> useful = {1, 2, 4};
  if (layout.table_bytes != 0 || needs.gain_size != 0) {
    const int64_t warps = gemv::Tiling{x_rows}.tasks(layout, 1);
    useful.insert(8);
    for (const int ctas : {1, 2}) {  // on each SM
      useful.insert(static_cast<int>(ceil_div(warps, int64_t{ctas} * device.sm_count)));
    }
  }
  return useful;
}

void add_gemv_tilings(const DeviceLimits &device, const WeightFormat &format, int64_t m, int x_rows,
                      const Needs &needs, std::vector<Tiling> &tilings) {
  const TileLayout layout(format);
  const bool one_row = m == 1 && !needs.any_m && gemv::suits_one_row(format, layout);
  const int most_warps = DeviceLimits::resident_warps(gemv::max_registers(x_rows, layout));
  for (const int slice_warps : useful_slice_warps(device, layout, x_rows, needs)) {
    for (const int k_slices : {1, 2, 4, 6, 8, 12, 16, 24, 32}) {
      const gemv::Tiling tiling{x_rows, slice_warps, k_slices, one_row};
      const bool is_uneven = k_slices % 3 == 0 && most_warps % 3 != 0;
      const bool rereads = m > 2 * x_rows && tiling.tasks(layout, m) > int64_t{4} * device.sm_count;
      if (k_slices <= layout.tiles && tiling.warps() >= kLeastWarps &&
          tiling.warps() <= most_warps && !is_uneven && (needs.any_m || !rereads) &&
          gemv::Memory(layout, tiling, m, needs.gain_size).total_bytes <= device.shared_bytes) {
        tilings.emplace_back(tiling);
      }
    }
  }
}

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
                     bool byte_x, const Needs &needs, std::vector<Tiling> &tilings) {
  for (const int slice_warps : {1, 2, 3, 4, 6, 7, 8}) {
    for (int k_slices = 1; k_slices * slice_warps <= mma::kMaxWarps; k_slices *= 2) {
      for (int cluster = 1; cluster <= kMaxCluster && device.resident_clusters[cluster] > 0;
           cluster *= 2) {
        const mma::Tiling tiling{x_rows, slice_warps, k_slices, cluster, 0, byte_x};
        const bool needless_cluster =
            cluster > 1 && !needs.any_m &&
            tiling.tasks(layout, m) * cluster > int64_t{4} * device.sm_count;
        if (tiling.warps() >= kLeastWarps && tiling.k_ways() <= layout.tiles && !needless_cluster) {
          add_with_limited_room(device, layout, m, tiling, tilings);
        }
      }
    }
  }
}

void add_wgmma_tilings(const DeviceLimits &device, const TileLayout &layout, int64_t m,
                       wgmma::Tiling tiling, const Needs &needs, std::vector<Tiling> &tilings) {
  const int64_t m_tasks = ceil_div(m, tiling.x_rows);
  const int together = tiling.paired ? 2 : 1;
  tiling.ctas = device.resident_clusters[tiling.cluster * together] * together;
  if (tiling.ctas == 0 || tiling.k_slices * tiling.cluster > layout.tiles) {
    return;
  }
  for (int bands = tiling.budget(layout).max_bands / tiling.k_slices; bands > 0; --bands) {
    const int64_t least_n_tasks = round_up(ceil_div(layout.bands, bands), together);
    if (least_n_tasks > layout.bands) {
      continue;
    }
    const int64_t waves = ceil_div(least_n_tasks * m_tasks, tiling.ctas);
    // More and smaller n_tasks, as far as they fill the last wave.
    tiling.n_tasks = static_cast<int>(
        std::clamp<int64_t>(waves * tiling.ctas / m_tasks, least_n_tasks, layout.bands) / together *
        together);
    if (tiling.task_bands(layout) < bands || (tiling.splits_k() && waves > 2 && !needs.any_m)) {
      continue;
    }
    // With half the shared memory, the next kernel's CTAs can start beside this one's.
    for (const int sharers : {1, 2}) {
      if (size_rings(tiling, layout, device.shared_bytes_for(sharers)) &&
          (sharers == 1 || tiling.budget(layout).consumer_registers == 0)) {
        tilings.emplace_back(tiling);
      }
    }
  }
}

// The sizes worth trying: none beyond the first that covers m, nor any far below m and the largest.
std::vector<int> useful_x_rows(std::span<const int> sizes, int64_t m, const Needs &needs) {
  if (needs.any_m) {
    return {sizes.begin(), sizes.end()};
  }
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

void add_ring_tilings(const DeviceLimits &device, const WeightFormat &format, int64_t m,
                      bool byte_x, const Needs &needs, std::vector<Tiling> &tilings) {
  const TileLayout layout(format);
  const FormatTraits &traits = format.traits();
  const bool exact = needs.exact && !byte_x;  // kernels for byte x round no weight
  const bool has_wgmma = device.has_wgmma && !exact;
  if (!has_wgmma || (!byte_x && (m <= kMostMmaRows || needs.any_m))) {
    const auto sizes = byte_x ? mma::byte_x_row_sizes(traits) : mma::x_row_sizes(traits);
    for (const int x_rows : useful_x_rows(sizes, m, needs)) {
      if (!(exact && mma::scales_weights(x_rows))) {
        add_mma_tilings(device, layout, m, x_rows, byte_x, needs, tilings);
      }
    }
  }
  if (!has_wgmma) {
    return;
  }
  const auto sizes =
      byte_x ? wgmma::byte_x_row_sizes_for(traits, layout.mode) : wgmma::x_row_sizes(traits);
  for (const int x_rows : useful_x_rows(sizes, m, needs)) {
    const auto add = [&](int k_slices, int cluster, bool paired) {
      add_wgmma_tilings(device, layout, m,
                        {.x_rows = x_rows,
                         .cluster = cluster,
                         .k_slices = k_slices,
                         .paired = paired,
                         .byte_x = byte_x},
                        needs, tilings);
    };
    if (wgmma::can_pair(x_rows)) {
      add(1, 1, true);
    }
    for (int k_slices = 1; k_slices <= max_k_slices(x_rows, byte_x); k_slices *= 2) {
      for (int cluster = 1; cluster <= kMaxCluster; ++cluster) {
        add(k_slices, cluster, false);
      }
    }
  }
}

}  // namespace

bool takes_byte_x(const DeviceLimits &device, const WeightFormat &format, DType x_type,
                  XPrecision permitted) {
  const FormatTraits &traits = format.traits();
  const TileLayout layout(format);
  const ScaleModes modes = device.has_wgmma ? traits.byte_x.scale_modes : mma::byte_x_modes(traits);
  return permitted == traits.byte_x.precision && modes.has(layout.mode) && layout.spans == 1 &&
         (format.has_block_scales || !x_has_groups(layout.mode)) && !format.scales.has_offsets() &&
         (!layout.has_zeros || layout.bits < 8) && size_of(x_type) == 2 &&
         format.stored_k <= kMaxByteXColumns;
}

bool size_rings(wgmma::Tiling &tiling, const TileLayout &layout, int shared_bytes) {
  const wgmma::Memory memory(layout, tiling);
  const int room = shared_bytes - layout.table_bytes - wgmma::Memory::kBarrierBytes;
  const int tile_stages = wgmma::tile_stages(tiling.x_rows, tiling.byte_x);
  const int x_stage_bytes = memory.x.stage_bytes + memory.stage_scale_bytes;
  const auto usable = [&](int stages) {
    return std::min(stages, wgmma::kMaxStages) / tiling.k_slices * tiling.k_slices;
  };
  tiling.x_stages =
      usable(room * tile_stages / (x_stage_bytes * tile_stages + memory.weights.stage_bytes));
  tiling.weight_stages =
      usable((room - tiling.x_stages * x_stage_bytes) / memory.weights.stage_bytes);
  return std::min(tiling.x_stages / tile_stages, tiling.weight_stages) >= 2 * tiling.k_slices &&
         tiling.x_stages >= tiling.x_producers() &&
         wgmma::Memory(layout, tiling).total_bytes <= shared_bytes;
}

Summation summation_of(const Tiling &any) {
  using Kind = Summation::Kind;
  if (const auto *tiling = std::get_if<gemv::Tiling>(&any)) {
    return {Kind::kExact, tiling->k_slices};
  }
  if (const auto *tiling = std::get_if<mma::Tiling>(&any)) {
    const bool scales = mma::scales_weights(tiling->x_rows) && !tiling->byte_x;
    return {scales ? Kind::kScaled : Kind::kExact, tiling->k_ways(), 1, tiling->byte_x};
  }
  const auto &tiling = std::get<wgmma::Tiling>(any);
  return {Kind::kWgmma, tiling.k_slices, tiling.cluster, tiling.byte_x};
}

std::string name_of(const Tiling &any, const TileLayout &layout) {
  const auto name = [&any](const char *family, int strips, const auto &tiling) {
    return concat(family, has_byte_x(any) ? ".x8 " : " ", strips * kStripRows, "x", tiling.x_rows,
                  " k", tiling.k_slices);
  };
  if (const auto *tiling = std::get_if<gemv::Tiling>(&any)) {
    return name("gemv", tiling->task_strips(layout), *tiling);
  }
  if (const auto *tiling = std::get_if<mma::Tiling>(&any)) {
    return concat(name("mma", tiling->task_strips(), *tiling), "x", tiling->cluster, " ",
                  tiling->least_shared_bytes >> 10, "K");
  }
  const auto &tiling = std::get<wgmma::Tiling>(any);
  return concat(name("wgmma", tiling.task_bands(layout) * kBandStrips, tiling), "x", tiling.cluster,
                " ", wgmma::Memory(layout, tiling).total_bytes >> 10, "K",
                tiling.paired ? " paired" : "", tiling.gathers ? " gathering" : "");
}

std::vector<Tiling> candidate_tilings(const DeviceLimits &device, const WeightFormat &format,
                                      int64_t m, const Needs &needs) {
  const TileLayout layout(format);
  const bool has_rings =
      needs.gain_size == 0 &&
      (needs.any_m || m >= (layout.mode == ScaleMode::kGeneral ? 2 : kLeastRingRows));
  std::vector<Tiling> tilings;
  if (needs.byte_x && (needs.any_m || m >= kLeastByteXRows)) {
    add_ring_tilings(device, format, m, true, needs, tilings);
    if (needs.any_m) {
      return tilings;
    }
  }
  if (needs.any_m || m <= kMostGemvRows) {
    for (const int x_rows : gemv::x_row_sizes(format.traits())) {
      if (needs.any_m || (x_rows == kPatchXRows ? m <= 2 * x_rows : m > kPatchXRows)) {
        add_gemv_tilings(device, format, m, x_rows, needs, tilings);
      }
    }
  }
  if (has_rings) {
    add_ring_tilings(device, format, m, false, needs, tilings);
  }
  if (tilings.empty() && needs.gain_size == 0) {
    tilings.emplace_back(gemv::Tiling{});  // one warp, which fits any card
  }
  return tilings;
}

}  // namespace qk::cuda
