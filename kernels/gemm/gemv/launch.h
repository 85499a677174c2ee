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

namespace qk::cuda::gemv {

// The rows of x that a task may have.
inline constexpr std::array kXRows = {8, 16};
inline constexpr std::array kFewXRows = {8};

constexpr std::span<const int> x_row_sizes(const FormatTraits &traits) {
  return traits.few_tile_sizes ? std::span<const int>(kFewXRows) : kXRows;
}

// That a warp multiplies by the same registers of x. At 2 bits, one leaves too few bytes in flight.
QK_HOST_DEVICE constexpr int warp_strips(int x_rows, int bits) {
  return x_rows > kPatchXRows || bits == 2 ? 2 : 1;
}

// Of a thread. Each is the most with which some number of warps fits on a scheduler.
QK_HOST_DEVICE constexpr int max_registers(int x_rows, int bits, ScaleMode mode) {
  if (x_rows > kPatchXRows) {
    return bits > 4 ? 168 : 128;
  }
  return bits > 4 || (bits == 2 && mode != ScaleMode::kTile) ? 80 : 64;
}

// Of a CTA.
inline int max_warps(int x_rows, const TileLayout &layout) {
  return 65536 / 4 / kWarpSize / max_registers(x_rows, layout.bits, layout.mode) * 4;
}

inline bool suits_one_row(const WeightFormat &format, const TileLayout &layout) {
  return layout.mode == ScaleMode::kGeneral && format.traits().is_scalar() &&
         !format.scales.has_zeros;
}

struct Tiling {
  int x_rows = 8;        // one of kXRows
  int slice_warps = 1;   // warps of a k-slice, which take different strips
  int k_slices = 1;      // at most the tiles of a strip
  bool one_row = false;  // as one_row.cuh, which adds in an order of its own

  [[nodiscard]] QK_HOST_DEVICE int warps() const { return slice_warps * k_slices; }
  [[nodiscard]] int task_strips(const TileLayout &layout) const {
    return slice_warps * warp_strips(x_rows, layout.bits);
  }
  [[nodiscard]] int warp_patches(const TileLayout &layout) const {
    return warp_strips(x_rows, layout.bits) * x_rows / kPatchXRows;
  }
  [[nodiscard]] int64_t tasks(const TileLayout &layout, int64_t m) const {
    return ceil_div(int64_t{layout.bands} * kBandStrips, task_strips(layout)) * ceil_div(m, x_rows);
  }
};

// A CTA's shared memory is the decoder's tables, a norm's sums, and then two stages for each warp:
//
//   records[strips] | x[rows][128 columns] | a norm's gains[128] and factors[rows]
//
// At the end, the warp's accumulators take their place.
struct Memory {
  static constexpr int kLineBytes = 128;
  static constexpr int kSumsBytes = kWarpSize * sizeof(double);
  static constexpr int kGainsBytes = kTileColumns * sizeof(float);

  int warps_at;
  int x_at;
  int gains_at;
  int stage_bytes;
  int warp_bytes;
  int total_bytes;

  Memory(const TileLayout &layout, const Tiling &tiling, int64_t m, bool has_norm)
      : warps_at(has_norm ? kSumsBytes : 0),
        x_at(records_bytes(layout, tiling)),
        gains_at(x_at + static_cast<int>(tiling.one_row ? 2 : std::min<int64_t>(m, tiling.x_rows)) *
                            kTileRowBytes),
        stage_bytes(gains_at + (has_norm ? kGainsBytes + kLineBytes : 0)),
        warp_bytes(std::max(2 * stage_bytes, tiling.warp_patches(layout) * kPatchBytes)),
        total_bytes(layout.table_bytes + warps_at + tiling.warps() * warp_bytes) {}

 private:
  static int records_bytes(const TileLayout &layout, const Tiling &tiling) {
    const int bytes = warp_strips(tiling.x_rows, layout.bits) * layout.record_bytes;
    return layout.mode == ScaleMode::kChannel ? 0 : static_cast<int>(round_up(bytes, kLineBytes));
  }
};

// The grid is (the scheduler's n_tasks, 1, its m_tasks), and a CTA is (32, k_slices, slice_warps).
struct Args {
  HeadStart head_start;
  Tiling tiling;
  Memory memory;
  uint32_t round_bytes;         // from one of a warp's slabs to its next
  uint32_t round_record_bytes;  // likewise for its records
  uint32_t round_columns;
  int64_t band_bytes;
  Product product;
  Scheduler scheduler;
  int row_shift;  // 2^this warps share the norm's sum of a row

  Args(const Product &operands, const uint8_t *payload, const Tiling &chosen, const Routes &routes)
      : tiling(chosen),
        memory(operands.layout, tiling, routes.pieces == 0 ? operands.x.rows : routes.piece_rows,
               operands.norm.is_present()),
        round_bytes(tiling.k_slices * operands.layout.slab_bytes),
        round_record_bytes(operands.layout.per_channel ? 0 : round_bytes),
        round_columns(tiling.k_slices * kTileColumns),
        band_bytes(operands.layout.slab_at(1, 0)),
        product(operands),
        scheduler(
            payload,
            Cut::every(product.layout.bands * kBandStrips, tiling.task_strips(product.layout)),
            Cut::every(static_cast<int>(product.x.rows), tiling.x_rows), false, routes),
        row_shift(std::bit_width(std::max<unsigned>(tiling.warps() / scheduler.most_x_rows(), 1)) -
                  1) {
    if (routes.pieces == 0) {
      head_start = {product.layout, payload, tiling.task_strips(product.layout), tiling.k_slices};
    }
  }
};

template <typename Format>
Family<Args> kernels_for();

}  // namespace qk::cuda::gemv
