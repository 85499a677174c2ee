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

using DeviceMemory = std::unique_ptr<void, decltype(&cudaFree)>;

inline DeviceMemory allocate(int64_t bytes) {
  void *memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return {memory, cudaFree};
}

}  // namespace qk::bench
