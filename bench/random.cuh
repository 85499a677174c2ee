// Random operands, made on the device. Zeros would flatter every kernel, since they draw less
// power.
#pragma once

#include <cstdint>

#include "bench/options.h"
#include "bench/support.h"
#include "kernels/grid_stride.cuh"
#include "lib/core/formats/scales.h"
#include "lib/core/matrix.h"

namespace qk::bench {

// Uniform in [0, 1), from a multiply-and-shift hash.
__device__ inline float uniform(uint64_t index, uint64_t seed) {
  uint64_t state = index + (seed << 48);
  for (int round = 0; round < 3; ++round) {
    state = (state ^ state >> 29) * 0x9e3779b97f4a7c15U + 1;
  }
  return static_cast<float>(state >> 40) * 0x1p-24F;
}

static __global__ void fill_uniform(void *data, DType type, int64_t count, float low, float high,
                                    uint64_t seed) {
  cuda::for_each_index(
      count, [&](int64_t i) { store_entry(data, type, i, low + (high - low) * uniform(i, seed)); });
}

// `count` floats or bytes in [low, high).
inline DeviceMemory random_array(DType type, int64_t count, float low, float high, uint64_t seed) {
  DeviceMemory memory = allocate(count * size_of(type));
  fill_uniform<<<4096, 256>>>(memory.get(), type, count, low, high, seed);
  check(cudaGetLastError());
  return memory;
}

// Bytes from `first` on, but never a NaN.
inline DeviceMemory random_codes(const Options &options, int bits, int64_t count, float first,
                                 uint64_t seed) {
  return options.format.code_type == QK_CODES_E4M3
             ? random_array(DType::kFloat8E4M3, count, -448, 448, seed)
             : random_array(DType::kUInt8, count, first, static_cast<float>(1 << bits), seed);
}

// Gives each row the values of the first in its group of rows.
static __global__ void repeat_rows(Matrix matrix, int64_t group_rows) {
  cuda::for_each_index(matrix.rows * matrix.columns, [&](int64_t i) {
    const int64_t row = i / matrix.columns;
    if (row % group_rows != 0) {
      matrix.store(row, i % matrix.columns,
                   matrix.load(row - row % group_rows, i % matrix.columns));
    }
  });
}

// For weights up to about 0.05.
inline DeviceMemory random_scales(const Options &options, int bits, int64_t rows, int64_t groups,
                                  uint64_t seed) {
  const float range =
      options.format.bits != 0 ? 2 * options.format.largest_value : static_cast<float>(1 << bits);
  const auto type = DType{options.scale_type()};
  DeviceMemory scales = random_array(type, rows * groups, 0.05F / range, 0.15F / range, seed);
  if (options.format.group_rows > 1) {
    repeat_rows<<<4096, 256>>>(dense_matrix(scales.get(), type, rows, groups),
                               options.format.group_rows);
    check(cudaGetLastError());
  }
  return scales;
}

}  // namespace qk::bench
