// Failures as exceptions, and device memory with an owner.
#pragma once

#include <cuda_runtime_api.h>
#include <qkernels.h>

#include <cstdint>
#include <memory>
#include <stdexcept>

namespace qk::bench {

inline void check(cudaError_t result) {
  if (result != cudaSuccess) {
    throw std::runtime_error(cudaGetErrorString(result));
  }
}

inline void check_status(qk_status status) {
  if (status != QK_OK) {
    throw std::runtime_error(qk_last_error());
  }
}

// What a product promises if it rounds x.
inline double rounded_x_error(qk_x_precision used) {
  return used == 0 ? 0 : (used == QK_X_PRECISION_FP8 ? 4e-2 : 1.5e-2);
}

using DeviceMemory = std::unique_ptr<void, decltype(&cudaFree)>;

inline DeviceMemory allocate(int64_t bytes) {
  void *memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return {memory, cudaFree};
}

}  // namespace qk::bench
