// Random operands, made on the device. Zeros would flatter every kernel, since they draw less
// power.
#pragma once

#include <cstdint>

#include "bench/support.h"
#include "kernels/grid_stride.cuh"
#include "lib/core/dtype.h"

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
  cuda::for_each_index(count, [&](int64_t i) {
    const float value = low + (high - low) * uniform(i, seed);
    if (type == DType::kUInt8) {
      static_cast<uint8_t *>(data)[i] = static_cast<uint8_t>(value);
    } else {
      store_float(data, type, i, value);
    }
  });
}

// `count` floats or bytes in [low, high).
inline DeviceMemory random_array(DType type, int64_t count, float low, float high, uint64_t seed) {
  DeviceMemory memory = allocate(count * size_of(type));
  fill_uniform<<<4096, 256>>>(memory.get(), type, count, low, high, seed);
  check(cudaGetLastError());
  return memory;
}

}  // namespace qk::bench
