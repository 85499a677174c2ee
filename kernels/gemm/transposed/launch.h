// What the host needs to know of the kernels of the transposed product, y = x * W.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "kernels/gemm/product.h"

namespace qk::cuda::transposed {

inline constexpr int kMaxTaskTiles = 2;
inline constexpr int kStages = 4;
static_assert(kBandRows == kPanelColumns);

// The general mode can read the records of the others.
inline constexpr ScaleModes kModes{.general = true};

// The rows of x that a task may have.
inline constexpr std::array kXRows = {16, 64, 256};
inline constexpr std::array kFewXRows = {64};

constexpr std::span<const int> x_row_sizes(const FormatTraits &traits) {
  return traits.few_tile_sizes ? std::span<const int>(kFewXRows) : kXRows;
}

QK_HOST_DEVICE constexpr bool uses_wgmma(int x_rows) { return x_rows > 64; }

// A warp takes a quarter of a tile's columns. With wgmma two warpgroups share each quarter, so that
// a decoded step serves twice as many rows of x.
QK_HOST_DEVICE constexpr int tile_warpgroups(int x_rows) {
  return uses_wgmma(x_rows) ? kQuarterSteps : 1;
}

QK_HOST_DEVICE constexpr int max_registers(int x_rows) {
  return x_rows <= 16 ? 80 : (x_rows <= 64 ? 128 : 255);
}

struct Tiling {
  int x_rows = 0;              // one of kXRows, or kFloatRows
  int task_tiles = 1;          // along k, which share their panels of x; one with wgmma
  int splits = 1;              // ranges of bands, each with sums of its own
  int least_shared_bytes = 0;  // more than it needs, to limit the CTAs on an SM

  [[nodiscard]] int warpgroups() const { return task_tiles * tile_warpgroups(x_rows); }
};

// A CTA's shared memory is the decoder's tables, then a ring of stages for one band each:
//
//   a panel of x | for each tile a slab, with its records even if they are shared
//
// With wgmma, a barrier for each stage follows.
struct Memory {
  int slabs_at;
  int slab_bytes;
  int stage_bytes;
  int barriers_at;
  int total_bytes;

  Memory(const TileLayout &layout, const Tiling &tiling)
      : slabs_at(tiling.x_rows * kPanelRowBytes),
        slab_bytes(static_cast<int>(
            round_up(layout.slab_codes_bytes() + kBandStrips * layout.record_bytes, 128))),
        stage_bytes(
            static_cast<int>(round_up(slabs_at + tiling.task_tiles * slab_bytes, kPanelAlignment))),
        barriers_at(kStages * stage_bytes),
        total_bytes(std::max(
            layout.table_bytes + barriers_at + (uses_wgmma(tiling.x_rows) ? kStages * 8 : 0),
            tiling.least_shared_bytes)) {}
};

// The grid is (CTAs along k, splits, tasks), and a CTA is (32, kQuarters, warpgroups).
struct Args {
  TileLayout layout;
  const uint8_t *payload;
  bool early_reads;
  Matrix x;       // with aligned rows, which hold zeros up to the end of their last 16 bytes
  int task_rows;  // of x; the last task may have fewer
  // float32 or of x's type, in stored columns. Each further split has as many rows again.
  Matrix out;
  Memory memory;
  int64_t band_bytes = layout.slab_at(1, 0);
  int64_t band_record_bytes = layout.record_at(kBandStrips, 0) - layout.record_at(0, 0);
  alignas(128) std::array<uint64_t, 16> x_map{};  // for wgmma: a CUtensorMap of a task's panels
};

template <typename Format>
Family<Args> mma_kernels_for();

template <typename Format>
Family<Args> wgmma_kernels_for();

inline constexpr int kFloatRows = 4;  // of x, in a task without tensor cores

// Without tensor cores. The grid is (tiles, splits, tasks), and a CTA has kRunThreads.
struct FloatArgs {
  TileLayout layout;
  const uint8_t *payload;
  Matrix x;
  Matrix out;  // as above
};

}  // namespace qk::cuda::transposed
