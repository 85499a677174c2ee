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

namespace qk::cuda::mma {

inline constexpr int kWarpStrips = 2;  // that a warp multiplies by the same registers of x
inline constexpr int kStages = 3;
inline constexpr int kMaxWarps = 8;

// The rows of x that a task may have.
inline constexpr std::array kXRows = {24, 32, 64, 128};
inline constexpr std::array kFewXRows = {32, 128};
inline constexpr std::array kByteXRows = {64, 128};

constexpr std::span<const int> x_row_sizes(const FormatTraits &traits) {
  return traits.few_tile_sizes ? std::span<const int>(kFewXRows) : kXRows;
}

constexpr std::span<const int> byte_x_row_sizes(const FormatTraits & /*traits*/) {
  return kByteXRows;
}

// Ampere has no FP8.
constexpr ScaleModes byte_x_modes(const FormatTraits &traits) {
  return traits.byte_x.precision == XPrecision::kInt8 ? traits.byte_x.scale_modes : ScaleModes{};
}

// Whether scales multiply the weights (ScaledAccumulators) or each span's sums (ExactAccumulators).
QK_HOST_DEVICE constexpr bool scales_weights(int x_rows) { return x_rows > 64; }

// Of a thread. Each is the most with which one more warp fits on a scheduler.
QK_HOST_DEVICE constexpr int max_registers(int x_rows) { return x_rows <= 32 ? 168 : 255; }

struct Tiling {
  int x_rows = 32;      // one of kXRows
  int slice_warps = 1;  // warps of a k-slice: they take different strips and share their tile of x
  int k_slices = 1;     // of a CTA, a power of two: they take different tiles along k
  int cluster = 1;      // CTAs of a cluster: likewise
  int least_shared_bytes = 0;  // more than it needs, to limit the CTAs on an SM
  bool byte_x = false;         // if so, x_rows is one of kByteXRows

  [[nodiscard]] int tile_row_bytes() const { return tile_panels(byte_x) * kPanelRowBytes; }

  [[nodiscard]] QK_HOST_DEVICE int task_strips() const { return slice_warps * kWarpStrips; }
  [[nodiscard]] QK_HOST_DEVICE int warps() const { return slice_warps * k_slices; }
  [[nodiscard]] QK_HOST_DEVICE int k_ways() const { return k_slices * cluster; }

  [[nodiscard]] int64_t tasks(const TileLayout &layout, int64_t m) const {
    return ceil_div(int64_t{layout.bands} * kBandStrips, task_strips()) * ceil_div(m, x_rows);
  }
};

// A CTA's shared memory is the decoder's tables, then a ring of stages. Each holds, for every
// k-slice, in whole 128-byte lines:
//
//   x[x_rows][a tile's columns] | for each warp: codes[2 strips], records[2 strips]
//
// At the end, the accumulators take its place.
struct Memory {
  int x_rows;  // in small tasks, only rows that exist take room
  int warp_bytes;
  int slice_bytes;
  int stage_bytes;
  int ring_bytes;
  int total_bytes;

  Memory(const TileLayout &layout, const Tiling &tiling, int64_t m)
      : x_rows(scales_weights(tiling.x_rows) || tiling.byte_x || m > tiling.x_rows
                   ? tiling.x_rows
                   : static_cast<int>(m)),
        warp_bytes(
            static_cast<int>(round_up(layout.ring_slab_bytes / kBandStrips * kWarpStrips, 128))),
        slice_bytes(x_rows * tiling.tile_row_bytes() + tiling.slice_warps * warp_bytes),
        stage_bytes(tiling.k_slices * slice_bytes),
        ring_bytes(kStages * stage_bytes),
        total_bytes(std::max(layout.table_bytes + std::max(ring_bytes, accumulator_bytes(tiling)),
                             tiling.least_shared_bytes)) {}

 private:
  static int accumulator_bytes(const Tiling &tiling) {
    return tiling.warps() * kWarpStrips * tiling.x_rows / kPatchXRows * kPatchBytes;
  }
};

// The grid is (the scheduler's n_tasks, cluster, its m_tasks), and a CTA is (32, slice_warps,
// k_slices).
struct Args {
  HeadStart head_start;
  Product product;
  Scheduler scheduler;
  Tiling tiling;
  Memory memory;
  int slice_shift;
  int rounds;                  // the most tiles along k that one k-slice takes
  int64_t round_bytes;         // from one of a warp's slabs to its next
  int64_t round_record_bytes;  // likewise for its records, or 0 if they are shared
  int round_x_bytes;           // and from one of a k-slice's tiles of x to its next
  int64_t step_x_bytes;        // past the rows of x that a k-slice copies at a time

  Args(const Product &operands, const uint8_t *payload, const Tiling &chosen,
       const Routes &routes = {})
      : product(operands),
        scheduler(payload, Cut::every(product.layout.bands * kBandStrips, chosen.task_strips()),
                  Cut::every(static_cast<int>(product.x.rows), chosen.x_rows), false, routes),
        tiling(chosen),
        memory(product.layout, tiling, scheduler.most_x_rows()),
        slice_shift(std::countr_zero(static_cast<unsigned>(tiling.k_slices))),
        rounds(static_cast<int>(ceil_div(product.layout.tiles, tiling.k_ways()))),
        round_bytes(product.layout.slab_at(0, tiling.k_ways())),
        round_record_bytes(product.layout.shares_records ? 0 : round_bytes),
        round_x_bytes(tiling.k_ways() * tiling.tile_row_bytes()),
        step_x_bytes(int64_t{4} * tiling.slice_warps * product.x.row_stride *
                     size_of(product.x.type)) {
    if (routes.pieces == 0 && scheduler.m_tasks() <= 2 && tiling.cluster == 1) {
      head_start = {product.layout, payload, tiling.task_strips(), 2 * tiling.k_slices};
    }
  }
};

template <typename Format>
Family<Args> kernels_for();

}  // namespace qk::cuda::mma
