// Writing is the whole cost, so the work is divided as the output lies: 16 threads write a tile's
// row in one piece.

#include "kernels/formats/run_weights.cuh"
#include "kernels/weights/dequantize.h"

namespace qk::cuda {
namespace {

// False if the run is not contiguous and aligned in `out`.
__device__ bool write_whole_run(const DequantizeArgs &args, int row, int column,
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

__device__ int column_of(const DequantizeArgs &args, int stored_column) {
  if (stored_column >= args.stored_k) {
    return kPadding;
  }
  return args.column_map == nullptr ? stored_column : args.column_map[stored_column];
}

__device__ __noinline__ void write_element(const DequantizeArgs &args, int row, int stored_column,
                                           float value) {
  if (const int column = column_of(args, stored_column); column != kPadding) {
    args.out.store(row, column, value);
  }
}

template <typename Codec>
__global__ void __launch_bounds__(kRunThreads)
    dequantize(const __grid_constant__ DequantizeArgs args) {
  const RunPlace place;
  const uint32_t tile = blockIdx.x;
  const int column = static_cast<int>(tile) * kTileColumns + kRun * place.run;
  for (int strip = static_cast<int>(blockIdx.y); strip * kStripRows < args.out.rows;
       strip += static_cast<int>(gridDim.y)) {
    RunWeights<Codec> weights(
        args.layout, args.payload + args.layout.codes_at(args.first_strip + strip, tile),
        args.payload + args.layout.record_at(args.first_strip + strip, tile), place);
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      const int row = strip * kStripRows + place.even_row + odd;
      if (row >= args.out.rows) {
        break;
      }
      if (args.with_gains) {
        const float gain = row_gain(args.layout, args.payload, args.first_strip * kStripRows + row);
        for (float &value : weights.rows[odd]) {
          value *= gain;
        }
      }
      if (!write_whole_run(args, row, column, weights.rows[odd])) {
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          write_element(args, row, column + i, weights.rows[odd][i]);
        }
      }
    }
  }
}

template <typename Codec>
__global__ void __launch_bounds__(kRunThreads) unpack(const __grid_constant__ DequantizeArgs args) {
  const RunPlace place;
  const Matrix &out = args.out;
  const int first = static_cast<int>(blockIdx.x) * kTileColumns + kRun * place.run;
  for (int64_t row = blockIdx.y * kStripRows + place.even_row; row < out.rows;
       row += gridDim.y * kStripRows) {
    const RunCodes<Codec> codes(args.payload + args.layout.codes_at(row / kStripRows, blockIdx.x),
                                place.even_row, place.run);
#pragma unroll
    for (int i = 0; i < 2 * kRun; ++i) {
      const int odd = i / kRun;
      const int column = column_of(args, first + i % kRun);
      if (column == kPadding || row + odd >= out.rows) {
        continue;
      }
      if constexpr (!is_codebook(Codec::kCodec)) {
        static_cast<uint8_t *>(out.data)[out.index(row + odd, column)] = codes.code(odd, i % kRun);
      } else if (i % kRun == 0) {
        static_cast<e8p::Entry *>(out.data)[out.index(row + odd, column / kRun)] =
            codes.code(odd, 0);
      }
    }
  }
}

}  // namespace

Kernel<DequantizeArgs> dequantize_kernel(Codec codec, bool to_floats) {
  return with_codec(codec, [to_floats]<typename Type>(Type) -> Kernel<DequantizeArgs> {
    return to_floats ? dequantize<Type> : unpack<Type>;
  });
}

}  // namespace qk::cuda
