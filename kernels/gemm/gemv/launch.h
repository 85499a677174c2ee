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

// Of a thread: the fewest with which the usual loops spill nothing, rounded up to a whole number of
// warps. A spill would wait in L1 behind the loads of weights.
QK_HOST_DEVICE constexpr int max_registers(int x_rows, int bits, ScaleMode mode, bool has_tables) {
  if (x_rows > kPatchXRows) {
    return mode != ScaleMode::kGeneral && !has_tables && bits <= 4 ? 128 : 168;
  }
  return bits != 2 && !has_tables && (mode == ScaleMode::kChannel || bits <= 4) ? 64 : 80;
}

inline int max_registers(int x_rows, const TileLayout &layout) {
  return max_registers(x_rows, layout.bits, layout.mode, layout.table_bytes != 0);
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

// A CTA's shared memory, after the decoder's tables:
//
//   accumulators[slice_warps][patches][k_slices] | records[warps][2 stages][strips]
//   | x[warps][rows][128 columns]
//
// With a norm, x has every tile, and then come the gain and the sums of squares.
struct Memory {
  static constexpr int kLineBytes = 128;

  int records_at;
  int stage_bytes;  // of a warp's records
  int x_at;
  int x_tile_bytes;
  int64_t gains_at;
  int64_t sums_at;
  int64_t total_bytes;

  Memory(const TileLayout &layout, const Tiling &tiling, int64_t m, int gain_size)
      : records_at(tiling.warps() * tiling.warp_patches(layout) * kPatchBytes),
        stage_bytes(
            layout.mode == ScaleMode::kChannel
                ? 0
                : static_cast<int>(round_up(
                      warp_strips(tiling.x_rows, layout.bits) * layout.record_bytes, kLineBytes))),
        x_at(records_at + tiling.warps() * 2 * stage_bytes),
        x_tile_bytes(static_cast<int>(tiling.one_row ? 2 : std::min<int64_t>(m, tiling.x_rows)) *
                     kTileRowBytes),
        gains_at(x_at + int64_t{gain_size == 0 ? tiling.warps() : layout.tiles} * x_tile_bytes),
        sums_at(gains_at + int64_t{layout.tiles} * kTileColumns * gain_size),
        total_bytes(layout.table_bytes + sums_at +
                    (gain_size == 0 ? 0 : kWarpSize * int{sizeof(float)})) {}
};

// The grid is (the scheduler's n_tasks, 1, its m_tasks), and a CTA is (32, k_slices, slice_warps).
struct Args {
  HeadStart head_start;
  Tiling tiling;
  Memory memory;
  uint32_t round_bytes;         // from one of a warp's slabs to its next
  uint32_t round_record_bytes;  // likewise for its records, or 0 if they are shared
  uint32_t round_columns;
  uint32_t threads;
  int64_t band_bytes;
  Product product;
  Scheduler scheduler;
  int row_shift;  // 2^this warps share a row of a norm

  Args(const Product &operands, const uint8_t *payload, const Tiling &chosen, const Routes &routes)
      : tiling(chosen),
        memory(operands.layout, tiling, routes.pieces == 0 ? operands.x.rows : routes.piece_rows,
               operands.norm.gain_size),
        round_bytes(tiling.k_slices * operands.layout.slab_bytes),
        round_record_bytes(operands.layout.shares_records ? 0 : round_bytes),
        round_columns(tiling.k_slices * kTileColumns),
        threads(tiling.warps() * kWarpSize),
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
