// Rearranges x into Panels. A thread takes one strip's 16 columns of a row.

#include "kernels/gemm/transposed/launch.h"
#include "kernels/grid_stride.cuh"
#include "kernels/ptx/grid.cuh"

namespace qk::cuda::transposed {
namespace {

struct Strip {
  uint16_t values[kStripRows];
};

__device__ Strip read_strip(const Matrix &x, uint32_t row, uint32_t first_column) {
  const uint16_t *from = static_cast<const uint16_t *>(x.data) + x.index(row, first_column);
  if (first_column + kStripRows <= x.columns && reinterpret_cast<uintptr_t>(from) % 16 == 0) {
    const auto *pieces = reinterpret_cast<const uint4 *>(from);
    const uint4 both[] = {pieces[0], pieces[1]};
    return bit_cast<Strip>(both);
  }
  Strip strip{};
#pragma unroll
  for (int i = 0; i < kStripRows; ++i) {
    strip.values[i] = first_column + i < x.columns ? from[i] : 0;
  }
  return strip;
}

__global__ void make_panels(const __grid_constant__ PanelArgs args) {
  allow_next_kernel();
  wait_for_previous_kernel();
  const Panels &panels = args.panels;
  const uint32_t strips = panels.bands * kBandStrips;
  for_each_index(args.x.rows * strips, [&](int64_t index) {
    // A workspace has far fewer than 2^32 elements.
    const uint32_t row = static_cast<uint32_t>(index) / strips;
    const uint32_t strip = static_cast<uint32_t>(index) % strips;
    const Strip columns = read_strip(args.x, row, strip * kStripRows);
    const uint32_t panel_row = row % panels.rows;
    auto *pieces = reinterpret_cast<uint4 *>(
        panels.at(row / panels.rows, static_cast<int>(strip / kBandStrips)) +
        panel_row * kPanelRowBytes);
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      uint16_t piece[kStripRows / 2];
#pragma unroll
      for (int i = 0; i < kStripRows / 2; ++i) {
        piece[i] = columns.values[2 * i + odd];
      }
      pieces[(strip % kBandStrips * 2 + odd) ^ panel_row % 8] = bit_cast<uint4>(piece);
    }
  });
}

}  // namespace

Kernel<PanelArgs> panel_kernel() { return make_panels; }

}  // namespace qk::cuda::transposed
