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
inline constexpr std::array kXRows = {16, 64, 128};
inline constexpr std::array kFewXRows = {64};

constexpr std::span<const int> x_row_sizes(const FormatTraits &traits) {
  return traits.few_tile_sizes ? std::span<const int>(kFewXRows) : kXRows;
}

QK_HOST_DEVICE constexpr bool uses_wgmma(int x_rows) { return x_rows > 64; }

QK_HOST_DEVICE constexpr int max_registers(int x_rows) {
  return x_rows <= 16 ? 80 : (x_rows <= 64 ? 128 : 255);
}

struct Tiling {
  int x_rows = 0;              // one of kXRows, or kFloatRows
  int task_tiles = 1;          // along k, which share their panels of x
  int splits = 1;              // ranges of bands, each with sums of its own
  int least_shared_bytes = 0;  // more than it needs, to limit the CTAs on an SM
};

// x in the workspace, ready to be copied to shared memory: panels[CTA of rows][band]. Within each
// strip's 16 columns the even ones come first, as the kernel's operands of W have them.
struct Panels {
  uint8_t *data;
  int rows;  // of each; those past the end of x hold anything
  int bands;

  [[nodiscard]] QK_HOST_DEVICE int panel_bytes() const { return rows * kPanelRowBytes; }
  [[nodiscard]] QK_HOST_DEVICE uint8_t *at(int64_t block, int band) const {
    return data + (block * bands + band) * panel_bytes();
  }
};

// A CTA's shared memory is the decoder's tables, then a ring of stages for one band each:
//
//   a panel of x | for each tile a slab, with its records even if they are per channel
struct Memory {
  int slabs_at;
  int slab_bytes;
  int stage_bytes;
  int total_bytes;

  Memory(const TileLayout &layout, const Tiling &tiling)
      : slabs_at(tiling.x_rows * kPanelRowBytes),
        slab_bytes(static_cast<int>(
            round_up(layout.slab_codes_bytes() + kBandStrips * layout.record_bytes, 128))),
        stage_bytes(
            static_cast<int>(round_up(slabs_at + tiling.task_tiles * slab_bytes, kPanelAlignment))),
        total_bytes(
            std::max(layout.table_bytes + kStages * stage_bytes, tiling.least_shared_bytes)) {}
};

// The grid is (CTAs along k, splits, tasks), and a CTA is (32, kQuarters,
// task_tiles).
struct Args {
  TileLayout layout;
  const uint8_t *payload;
  bool early_reads;
  Panels x;
  Matrix
      out;  // float32 or of x's type, in stored columns; each further split has as many rows again
  Memory memory;
};

template <typename Format>
Family<Args> mma_kernels_for();

template <typename Format>
Family<Args> wgmma_kernels_for();

// Takes a grid of any size, and may be launched as a dependent of the kernel ahead.
struct PanelArgs {
  Matrix x;
  Panels panels;
};

Kernel<PanelArgs> panel_kernel();

inline constexpr int kFloatRows = 4;  // of x, in a task without tensor cores

// Without tensor cores. The grid is (tiles, splits, tasks), and a CTA has kRunThreads.
struct FloatArgs {
  TileLayout layout;
  const uint8_t *payload;
  Matrix x;
  Matrix out;  // as above
};

}  // namespace qk::cuda::transposed
