// Writing is the whole cost, so the work is divided as the output lies: a thread takes 8 columns of
// two rows, and 16 threads write a tile's row in one run. Their codes are one word from each of
// four lanes of the layout, and L1 serves the threads that share those lanes' 64 bytes.

#include "kernels/codecs.cuh"
#include "kernels/dequantize.h"
#include "kernels/tile_access.h"

namespace qk::cuda {
namespace {

constexpr int kRun = 8;  // columns
static_assert(kDequantizeThreads * 2 * kRun == kStripRows * kTileColumns);

template <typename Half>
__device__ uint4 narrow_run(const float (&values)[kRun]) {
  return {narrow<Half>(values[0], values[1]), narrow<Half>(values[2], values[3]),
          narrow<Half>(values[4], values[5]), narrow<Half>(values[6], values[7])};
}

// False if the run is not contiguous and aligned in `out`.
__device__ bool write_whole_run(const DequantizeArgs &args, int row, int column,
                                const float (&values)[kRun]) {
  const Matrix &out = args.out;
  auto *at = reinterpret_cast<uint4 *>(static_cast<char *>(out.data) +
                                       (row * out.row_stride + column) * size_of(out.type));
  if (args.column_map != nullptr || out.column_stride != 1 || column + kRun > args.stored_k ||
      !is_float(out.type) || reinterpret_cast<uintptr_t>(at) % sizeof(uint4) != 0) {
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

__device__ __noinline__ void write_element(const DequantizeArgs &args, int row, int stored_column,
                                           float value) {
  if (stored_column >= args.stored_k) {
    return;
  }
  const int column = args.column_map == nullptr ? stored_column : args.column_map[stored_column];
  if (column == kPadding) {
    return;
  }
  if (args.out.type == DType::kUInt8) {
    static_cast<uint8_t *>(args.out.data)[args.out.index(row, column)] =
        static_cast<uint8_t>(value);
  } else {
    args.out.store(row, column, value);
  }
}

template <int kBits>
__global__ void __launch_bounds__(kDequantizeThreads)
    dequantize(const __grid_constant__ DequantizeArgs args) {
  const TileLayout &layout = args.layout;
  const int row_in_tile = 2 * (threadIdx.x / 16);
  const int column_in_tile = kRun * (threadIdx.x % 16);
  const int first_bit = bit_in_tile(kBits, row_in_tile, column_in_tile);
  const auto tiles = static_cast<unsigned>(ceil_div(args.out.rows, kStripRows) * layout.tiles);
  for (unsigned index = blockIdx.x; index < tiles; index += gridDim.x) {
    const int strip = static_cast<int>(index / layout.tiles);
    const int tile = static_cast<int>(index % layout.tiles);
    const int column = tile * kTileColumns + column_in_tile;
    const auto *codes = reinterpret_cast<const uint32_t *>(
        args.payload + layout.codes_at(args.first_strip + strip, tile));
    uint32_t words[4];
    for (int lane = 0; lane < 4; ++lane) {
      words[lane] = codes[first_bit / 32 + lane * kLaneBytes / 4] >> first_bit % 32;
    }

    SpanValues spans[2] = {};
    const int first_row = (args.first_strip + strip) * kStripRows + row_in_tile;
    for (int odd = 0; odd < 2 && args.out.type != DType::kUInt8; ++odd) {
      spans[odd] = read_span(layout, args.payload, first_row + odd, column);
    }
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      const int row = strip * kStripRows + row_in_tile + odd;
      if (row >= args.out.rows) {
        break;
      }
      const float gain = args.with_gains ? row_gain(layout, args.payload, first_row + odd) : 1.0F;
      float values[kRun];
      for (int i = 0; i < kRun; ++i) {
        const int code = words[i / 2] >> (16 * (i % 2) + kBits * odd) & ((1 << kBits) - 1);
        values[i] =
            gain * decode_weight(code, spans[odd].zero, spans[odd].scale, spans[odd].offset);
      }
      if (!write_whole_run(args, row, column, values)) {
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          write_element(args, row, column + i, values[i]);
        }
      }
    }
  }
}

}  // namespace

Kernel<DequantizeArgs> dequantize_kernel(int bits) {
  return bits == 4 ? dequantize<4> : dequantize<8>;
}

}  // namespace qk::cuda
