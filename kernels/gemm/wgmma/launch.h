// What the host needs to know of the kernel in kernel.cuh.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>

#include "kernels/gemm/head_start.h"
#include "kernels/gemm/product.h"
#include "kernels/gemm/scheduler.h"

namespace qk::cuda::wgmma {

inline constexpr int kGatherers = 3;   // warps
inline constexpr int kMaxStages = 16;  // of a ring

// The rows of x that a task may have.
inline constexpr std::array kXRows = {16, 32, 64, 80, 96, 128, 160, 192, 256};
inline constexpr std::array kFewXRows = {64, 256};
inline constexpr std::array kByteXRows = {64, 128, 160, 256};
inline constexpr std::array kSwappedXRows = {64, 128, 192, 256};

// A warpgroup usually has one band of a task, and all of its rows of x. Where byte x has groups,
// the operands are *swapped*: it has some of the rows, and all of the bands, up to this many.
inline constexpr int kSwappedBands = 2;

QK_HOST_DEVICE constexpr int swapped_warpgroup_rows(int x_rows) { return x_rows == 256 ? 128 : 64; }

constexpr std::span<const int> x_row_sizes(const FormatTraits &traits) {
  return traits.few_tile_sizes ? std::span<const int>(kFewXRows) : kXRows;
}

constexpr std::span<const int> byte_x_row_sizes(const FormatTraits & /*traits*/) {
  return kByteXRows;
}

constexpr std::span<const int> swapped_x_row_sizes(const FormatTraits & /*traits*/) {
  return kSwappedXRows;
}

constexpr std::span<const int> byte_x_row_sizes_for(const FormatTraits &traits, ScaleMode mode) {
  return x_has_groups(mode) ? swapped_x_row_sizes(traits) : byte_x_row_sizes(traits);
}

// Swapped, wgmma reads the codes in a stage of the ring of weights as one matrix. The start of each
// band's records, which has its block's scales, comes after that.
QK_HOST_DEVICE constexpr int block_scales_at(int band) {
  return kSwappedBands * kBandStrips * tile_bytes(8) + band * kLaneBytes;
}

// TMA brings scales in groups from the aligned place at or before the first row's.
QK_HOST_DEVICE constexpr int stage_x_scale_bytes(int x_rows, bool has_groups) {
  return (x_rows + (has_groups ? kAlignedScales : 0)) * int{sizeof(float)};
}

// How a CTA that takes this many rows of x divides the registers of an SM.
struct Budget {
  int max_bands;           // of all its k-slices
  int registers;           // of every thread at the launch
  int consumer_registers;  // after the producers have given theirs away, or 0 if they keep them
  int producer_registers = 32;
};

QK_HOST_DEVICE constexpr Budget budget_for(int x_rows, bool byte_x, ScaleMode mode) {
  if (byte_x && x_has_groups(mode)) {
    if (x_rows <= 128) {
      return {kSwappedBands, 168, 0};
    }
    return x_rows <= 192 ? Budget{kSwappedBands, 128, 160} : Budget{kSwappedBands, 168, 232, 40};
  }
  if (byte_x) {  // its partial sums take up to half as many registers as the accumulators
    if (x_rows <= 64) {
      return {4, 96, 112};
    }
    return x_rows <= 160 ? Budget{3, 128, 160} : Budget{2, 168, 232, 40};
  }
  if (x_rows <= 64) {
    return {4, x_rows <= 16 ? 72 : (x_rows <= 32 ? 80 : 96), 0};
  }
  if (x_rows <= 128) {
    return {4, 96, 112};
  }
  return x_rows <= 192 ? Budget{3, 128, 160} : Budget{2, 168, 232};
}

// Panels of x in a stage of its ring: a whole tile where that is small, which saves barriers.
QK_HOST_DEVICE constexpr int stage_panels(int x_rows, bool byte_x) {
  return x_rows <= 80 ? tile_panels(byte_x) : 1;
}

QK_HOST_DEVICE constexpr int tile_stages(int x_rows, bool byte_x) {
  return tile_panels(byte_x) / stage_panels(x_rows, byte_x);
}

// A task with fewer rows than its kernel takes has a narrower instruction, down to this. The branch
// costs a full task a little, so only the sizes that experts take most have several.
inline constexpr int kWidthStep = Sweep::kPieceUnit;
QK_HOST_DEVICE constexpr int least_width(int x_rows, bool byte_x) {
  switch (byte_x ? 0 : x_rows) {
    case 32:
    case 80:
      return x_rows - kWidthStep;
    case 64:
    case 160:
    case 192:
      return x_rows - 2 * kWidthStep;
    default:
      return x_rows;
  }
}

QK_HOST_DEVICE constexpr bool can_pair(int x_rows) { return x_rows >= 128; }

struct Tiling {
  int x_rows = 0;   // one of kXRows
  int n_tasks = 0;  // along n: the bands of W are cut as evenly as they go
  int cluster = 1;  // CTAs that take different ranges of k
  int ctas = 0;     // or clusters
  int weight_stages = 0;
  int x_stages = 0;
  // A power of two. Each has its own warpgroups, and they take the CTA's tiles in turn. With
  // several, a stage of x must be a whole tile, and the numbers of stages multiples of this.
  int k_slices = 1;
  // CTAs work in pairs on the same rows of x, and each fetches half of them for both. That takes
  // even n_tasks and ctas, a k that is not split, and can_pair(x_rows).
  bool paired = false;
  bool byte_x = false;  // if so, x_rows is one of byte_x_row_sizes_for(), and there is one k-slice
  // The rows of x come through Routes::x_rows, and not by TMA. That takes kGatherers warps to keep
  // up, at least as many stages of x, and no pairs.
  bool gathers = false;

  [[nodiscard]] QK_HOST_DEVICE int x_producers() const { return gathers ? kGatherers : 1; }
  [[nodiscard]] Budget budget(const TileLayout &layout) const {
    return budget_for(x_rows, byte_x, layout.mode);
  }
  [[nodiscard]] bool has_groups(const TileLayout &layout) const {
    return byte_x && x_has_groups(layout.mode);
  }

  // If so, a CTA has just one task, and every k-slice at least one tile.
  [[nodiscard]] QK_HOST_DEVICE bool splits_k() const { return k_slices * cluster > 1; }

  [[nodiscard]] int task_bands(const TileLayout &layout) const {
    return static_cast<int>(ceil_div(layout.bands, n_tasks));
  }

  // For each task, whether or not it has them all.
  [[nodiscard]] int multiplied_bands(const TileLayout &layout) const {
    return has_groups(layout) ? kSwappedBands : task_bands(layout);
  }

  [[nodiscard]] int slice_warps(const TileLayout &layout) const {
    return kBandStrips *
           (has_groups(layout) ? x_rows / swapped_warpgroup_rows(x_rows) : task_bands(layout));
  }

  // Only a whole warpgroup can give registers away.
  [[nodiscard]] int warps(const TileLayout &layout) const {
    return k_slices * slice_warps(layout) +
           (budget(layout).consumer_registers == 0 ? 1 + x_producers() : kBandStrips);
  }
};

// Byte offsets in shared memory.
struct RingShape {
  static constexpr int kStageBarrierBytes = 16;  // one for "full" and one for "empty"

  int stages;
  int stage_bytes;
  int stages_at = 0;
  int barriers_at = 0;
};

// A CTA's shared memory is
//
//   the decoder's tables | ring of panels of x | ring of slabs | scales of byte x | barriers
//
// Each stage of x has room for its rows' scales. Where k is split, the accumulators take the place
// of the rings at the end.
struct Memory {
  static constexpr int kBarrierBytes = 2 * kMaxStages * RingShape::kStageBarrierBytes;

  RingShape x;
  RingShape weights;
  int x_scales_at;
  int stage_scale_bytes;
  int total_bytes;

  Memory(const TileLayout &layout, const Tiling &tiling)
      : x{tiling.x_stages,
          stage_panels(tiling.x_rows, tiling.byte_x) * tiling.x_rows * kPanelRowBytes},
        weights{tiling.weight_stages,
                tiling.has_groups(layout)
                    ? static_cast<int>(round_up(block_scales_at(kSwappedBands), kWarpBytes))
                    : tiling.task_bands(layout) * layout.ring_slab_bytes},
        stage_scale_bytes(
            tiling.byte_x ? stage_x_scale_bytes(tiling.x_rows, tiling.has_groups(layout)) : 0) {
    const int accumulator_bytes =
        tiling.k_slices * tiling.task_bands(layout) * kBandRows * tiling.x_rows * 4;
    weights.stages_at = x.stages * x.stage_bytes;
    x_scales_at = weights.stages_at + weights.stages * weights.stage_bytes;
    x.barriers_at = std::max(x_scales_at + x.stages * stage_scale_bytes,
                             tiling.splits_k() ? accumulator_bytes : 0);
    weights.barriers_at = x.barriers_at + kBarrierBytes / 2;
    total_bytes = layout.table_bytes + x.barriers_at + kBarrierBytes;
  }
};

// The grid is (CTAs, cluster).
struct Args {
  HeadStart head_start;
  Product product;
  Tiling tiling;
  Scheduler scheduler;
  Memory memory;
  int slice_warps;
  int slice_shift;
  int box_rows;  // of x, in one copy
  // Where k is not split, an addend in Output::kPairs comes through the ring of x.
  int addend_panels = 0;  // of each task
  int addend_rows = 0;
  // CUtensorMaps. The box of x is box_rows of a panel.
  alignas(128) std::array<uint64_t, 16> x_map{};
  alignas(128) std::array<uint64_t, 16> addend_map{};

  // x too is cut evenly, and not into whole tasks and a remainder, because TMA is several times
  // slower over rows that lie beyond the edge.
  Args(const Product &operands, const uint8_t *payload, const Tiling &chosen,
       const Routes &routes = {})
      : product(operands),
        tiling(chosen),
        scheduler(payload,
                  Cut::evenly(product.layout.bands * kBandStrips, tiling.n_tasks, kBandStrips),
                  Cut::evenly(static_cast<int>(product.x.rows),
                              static_cast<int>(ceil_div(product.x.rows, tiling.x_rows))),
                  tiling.paired, routes),
        memory(product.layout, tiling),
        slice_warps(tiling.slice_warps(product.layout)),
        slice_shift(std::countr_zero(static_cast<unsigned>(tiling.k_slices))),
        box_rows(tiling.paired ? static_cast<int>(round_up(scheduler.most_x_rows(), 16)) / 2
                               : scheduler.most_x_rows()) {
    if (routes.pieces == 0 && scheduler.m_tasks() <= 2) {
      head_start = {product.layout, payload, tiling.task_bands(product.layout) * kBandStrips,
                    std::min(tiling.weight_stages, 4 * tiling.k_slices), tiling.cluster};
    }
  }
};

template <typename Format>
Family<Args> kernels_for();

}  // namespace qk::cuda::wgmma
