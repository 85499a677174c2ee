#pragma once

#include <cstdint>

namespace qk::cuda {

// Shares 0 .. count - 1 among the threads of a one-dimensional grid of any size.
template <typename Body>
__device__ __forceinline__ void for_each_index(int64_t count, Body body) {
  const int64_t threads = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += threads) {
    body(i);
  }
}

}  // namespace qk::cuda
