// The kernels of conversion.h that depend on the format.
#pragma once

#include "kernels/formats/storage.cuh"
#include "kernels/grid_stride.cuh"
#include "kernels/weights/conversion.h"

namespace qk::cuda {

template <typename Format>
__global__ void pack(const __grid_constant__ PackArgs args) {
  const TileLayout &layout = args.layout;
  const CodeSource &source = args.source;
  for_each_index(args.lanes(), [&](int64_t index) {
    const int64_t strip = source.first_row / kStripRows + index / kWarpSize / layout.tiles;
    const int64_t tile = index / kWarpSize % layout.tiles;
    const auto code_at = [&](int row_in_tile, int column_in_tile) -> uint32_t {
      const int64_t row = source.row_at(strip * kStripRows + row_in_tile);
      const int64_t column = tile * kTileColumns + column_in_tile;
      if (row < 0 || row >= source.rows || column >= args.stored_k) {
        return 0;
      }
      return source.code(row, column);
    };
    Storage<Format>::pack_lane(args.payload + layout.codes_at(strip, tile),
                               static_cast<int>(index % kWarpSize), code_at);
  });
}

template <typename Format>
__global__ void quantize(const __grid_constant__ QuantizeArgs args) {
  const Matrix &scales = args.task.scales;
  for_each_index(scales.rows * scales.columns, [&](int64_t index) {
    const int64_t row = index / scales.columns;
    const int64_t bad_column = quantize_group<Format>(args.task, row, index % scales.columns);
    if (bad_column != kQuantized) {
      const int64_t place = row * args.task.weight.columns + bad_column;
      atomicMin(args.fault, static_cast<FirstFault>(place));
    }
  });
}

}  // namespace qk::cuda
