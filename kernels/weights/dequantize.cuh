// Writing is the whole cost, so the work is divided as the output lies: 16 threads write a tile's
// row in one piece.
#pragma once

#include "kernels/embedding/faults.cuh"
#include "kernels/formats/run_weights.cuh"
#include "kernels/weights/dequantize.h"

namespace qk::cuda {

// False if the run is not contiguous and aligned in `out`.
__device__ inline bool write_whole_run(const DequantizeArgs &args, int row, int column,
                                       const float (&values)[kRun]) {
  const Matrix &out = args.out;
  auto *at = reinterpret_cast<uint4 *>(static_cast<char *>(out.data) +
                                       (row * out.row_stride + column) * size_of(out.type));
  if (args.column_map != nullptr || out.column_stride != 1 || column + kRun > args.stored_k ||
      reinterpret_cast<uintptr_t>(at) % sizeof(uint4) != 0) {
    return false;
  }
  if (out.type == DType::kFloat32) {
    at[0] = bit_cast<uint4>(float4{values[0], values[1], values[2], values[3]});
    at[1] = bit_cast<uint4>(float4{values[4], values[5], values[6], values[7]});
  } else {
    *at = out.type == DType::kFloat16 ? narrow_run<__half>(values)
                                      : narrow_run<__nv_bfloat16>(values);
  }
  return true;
}

__device__ inline int column_of(const DequantizeArgs &args, int stored_column) {
  if (stored_column >= args.stored_k) {
    return kPadding;
  }
  return args.column_map == nullptr ? stored_column : args.column_map[stored_column];
}

static __device__ __noinline__ void write_element(const DequantizeArgs &args, int row,
                                                  int stored_column, float value) {
  if (const int column = column_of(args, stored_column); column != kPadding) {
    args.out.store(row, column, value);
  }
}

__device__ inline void write_run(const DequantizeArgs &args, int row, int column,
                                 const float (&values)[kRun]) {
  if (!write_whole_run(args, row, column, values)) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      write_element(args, row, column + i, values[i]);
    }
  }
}

template <typename Format>
__global__ void __launch_bounds__(kRunThreads)
    dequantize(const __grid_constant__ DequantizeArgs args) {
  const RunPlace place;
  const TileLayout &layout = args.layout;
  const LanePlaces places(layout, place.even_row / 2);
  const uint32_t tile = blockIdx.x;
  const int column = static_cast<int>(tile) * kTileColumns + kRun * place.run;
  for (int strip = static_cast<int>(blockIdx.y); strip * kStripRows < args.out.rows;
       strip += static_cast<int>(gridDim.y)) {
    const int64_t even_row = (args.first_strip + strip) * kStripRows + place.even_row;
    RunWeights<Format> weights(args.payload + layout.codes_at(args.first_strip + strip, tile),
                               args.payload + layout.record_at(args.first_strip + strip, tile),
                               place, places, row_factors<Format>(layout, args.payload, even_row));
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      const int row = strip * kStripRows + place.even_row + odd;
      if (row >= args.out.rows) {
        break;
      }
      if (args.with_gains) {
        const float2 gains = row_gains(layout, args.payload, even_row);
        for (float &value : weights.rows[odd]) {
          value *= odd == 0 ? gains.x : gains.y;
        }
      }
      write_run(args, args.out_row(row), column, weights.rows[odd]);
    }
  }
}

// The 16 threads that would take two rows of a strip take the two that hold an index's row.
template <typename Format>
__global__ void __launch_bounds__(kRunThreads) gather(const __grid_constant__ GatherArgs args) {
  const TileLayout &layout = args.rows.layout;
  const uint8_t *payload = args.rows.payload;
  const int64_t count = args.rows.out.rows;
  const uint32_t tile = blockIdx.x;
  const RunPlace own;
  for (int64_t first = blockIdx.y * kGatheredRows; first < count;
       first += gridDim.y * kGatheredRows) {
    // Every thread decodes some row, since that takes whole warps.
    const int64_t position = first + own.even_row / 2;
    const int64_t index = position < count ? Integers{args.indices, args.index_type}[position] : 0;
    const bool good = index >= 0 && index < args.n;
    const int64_t row = good ? args.rows.stored_row(index) : 0;
    const RunPlace place{static_cast<int>(row % kStripRows) & ~1, own.run};
    const RunWeights<Format> weights(payload + layout.codes_at(row / kStripRows, tile),
                                     payload + layout.record_at(row / kStripRows, tile), place,
                                     LanePlaces(layout, place.even_row / 2),
                                     row_factors<Format>(layout, payload, row & ~1));
    float values[kRun];
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      values[i] = !good ? 0 : (row % 2 == 0 ? weights.rows[0][i] : weights.rows[1][i]);
    }
    if (position < count) {
      write_run(args.rows, static_cast<int>(position),
                static_cast<int>(tile) * kTileColumns + kRun * own.run, values);
    }
    if (!good && tile == 0 && own.run == 0) {
      embedding::ReportFault{args.fault, kNoFeature}(QK_FAULT_INDEX, position, index);
    }
  }
}

template <typename Format>
__global__ void __launch_bounds__(kRunThreads) unpack(const __grid_constant__ DequantizeArgs args) {
  const RunPlace place;
  const Matrix &out = args.out;
  const int first = static_cast<int>(blockIdx.x) * kTileColumns + kRun * place.run;
  for (int64_t row = blockIdx.y * kStripRows + place.even_row; row < out.rows;
       row += gridDim.y * kStripRows) {
    const typename Storage<Format>::Run codes(
        args.payload + args.layout.codes_at(row / kStripRows, blockIdx.x), place.even_row,
        place.run);
#pragma unroll
    for (int i = 0; i < 2 * kRun; ++i) {
      const int odd = i / kRun;
      const int column = column_of(args, first + i % kRun);
      if (column == kPadding || row + odd >= out.rows) {
        continue;
      }
      const int out_row = args.out_row(row + odd);
      if constexpr (Format::kTraits.is_scalar()) {
        static_cast<uint8_t *>(out.data)[out.index(out_row, column)] = codes.code(odd, i % kRun);
      } else if (i % kRun == 0) {
        static_cast<uint32_t *>(out.data)[out.index(out_row, column / kRun)] = codes.code(odd, 0);
      }
    }
  }
}

}  // namespace qk::cuda
