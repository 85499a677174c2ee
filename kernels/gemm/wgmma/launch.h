// What the host needs to know of the kernel in kernel.cuh.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>

#include "kernels/gemm/product.h"
#include "kernels/gemm/scheduler.h"

namespace qk::cuda::wgmma {

inline constexpr int kWarpgroupThreads = kBandStrips * kWarpSize;
inline constexpr int kMaxSlots = 16;  // of a ring

// The rows of x that a task may have.
inline constexpr std::array kXRows = {16, 32, 64, 80, 96, 128, 160, 192, 256};
inline constexpr std::array kFewXRows = {64, 256};

constexpr std::span<const int> x_row_sizes(const FormatTraits &traits) {
  return traits.few_tile_sizes ? std::span<const int>(kFewXRows) : kXRows;
}

// How a block that takes this many rows of x divides the registers of a multiprocessor.
struct Budget {
  int max_consumers;       // warpgroups
  int registers;           // of every thread at the launch
  int consumer_registers;  // after the producers have given theirs away, or 0 if they keep them

  // Only a whole warpgroup can give registers away.
  [[nodiscard]] QK_HOST_DEVICE constexpr int threads(int consumers) const {
    return consumers * kWarpgroupThreads +
           (consumer_registers == 0 ? 2 * kWarpSize : kWarpgroupThreads);
  }
};

QK_HOST_DEVICE constexpr Budget budget_for(int x_rows) {
  if (x_rows <= 64) {
    return {4, x_rows <= 16 ? 72 : (x_rows <= 32 ? 80 : 96), 0};
  }
  if (x_rows <= 128) {
    return {4, 96, 112};
  }
  return x_rows <= 192 ? Budget{3, 128, 160} : Budget{2, 168, 232};
}

// Panels of x in a slot of its ring: a whole tile where that is small, which saves barriers.
QK_HOST_DEVICE constexpr int slot_panels(int x_rows) { return x_rows <= 80 ? 2 : 1; }

QK_HOST_DEVICE constexpr bool can_pair(int x_rows) { return x_rows >= 128; }

struct Tiling {
  int x_rows = 0;   // one of kXRows
  int parts = 0;    // into which the bands of W are cut, as evenly as they go
  int cluster = 1;  // blocks that take different ranges of k
  int blocks = 0;   // or clusters
  int weight_slots = 0;
  int x_slots = 0;
  // Teams of warpgroups, a power of two, that take the block's tiles in turn. With several, a slot
  // of x must be a whole tile, and the numbers of slots multiples of this.
  int teams = 1;
  // Blocks work in pairs on the same rows of x, and each fetches half of them for both. That takes
  // an even number of parts and of blocks, a k that is not split, and can_pair(x_rows).
  bool paired = false;

  // If so, a block has just one task, and every team at least one tile.
  [[nodiscard]] QK_HOST_DEVICE bool splits_k() const { return teams * cluster > 1; }

  [[nodiscard]] int block_bands(const TileLayout &layout) const {
    return static_cast<int>(ceil_div(layout.bands, parts));
  }
};

// Byte offsets in shared memory.
struct RingShape {
  static constexpr int kSlotBarrierBytes = 16;  // one for "full" and one for "empty"

  int slots;
  int slot_bytes;
  int slots_at = 0;
  int barriers_at = 0;
};

// A block's shared memory, past the decoder's tables:   ring of panels of x | ring of slabs |
// barriers Where k is split, the sums take the place of the rings at the end.
struct Memory {
  static constexpr int kBarrierBytes = 2 * kMaxSlots * RingShape::kSlotBarrierBytes;

  RingShape x;
  RingShape weights;
  int total_bytes;

  Memory(const TileLayout &layout, const Tiling &tiling)
      : x{tiling.x_slots, slot_panels(tiling.x_rows) * tiling.x_rows * kPanelRowBytes},
        weights{tiling.weight_slots, tiling.block_bands(layout) * layout.shared_slab_bytes} {
    const int sums_bytes =
        tiling.teams * tiling.block_bands(layout) * kBandRows * tiling.x_rows * 4;
    weights.slots_at = x.slots * x.slot_bytes;
    x.barriers_at = std::max(weights.slots_at + weights.slots * weights.slot_bytes,
                             tiling.splits_k() ? sums_bytes : 0);
    weights.barriers_at = x.barriers_at + kBarrierBytes / 2;
    total_bytes = layout.table_bytes + x.barriers_at + kBarrierBytes;
  }
};

// The grid is (blocks, cluster).
struct Args {
  // A CUtensorMap of x, whose box is box_rows of a panel.
  alignas(128) std::array<uint64_t, 16> x_map{};
  Product product;
  Tiling tiling;
  Schedule schedule;
  Memory memory;
  int team_warps;
  int team_shift;
  int box_rows;  // of x, in one copy

  Args(const Product &operands, const Tiling &chosen)
      : product(operands),
        tiling(chosen),
        schedule(product.layout.bands, tiling.parts, product.x.rows, tiling.x_rows, tiling.paired),
        memory(product.layout, tiling),
        team_warps(tiling.block_bands(product.layout) * kBandStrips),
        team_shift(std::countr_zero(static_cast<unsigned>(tiling.teams))),
        box_rows(tiling.paired ? static_cast<int>(round_up(schedule.most_x_rows(), 16)) / 2
                               : schedule.most_x_rows()) {}
};

}  // namespace qk::cuda::wgmma
