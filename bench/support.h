// Failures as exceptions, and contexts, weights and device memory with an owner.
#pragma once

#include <cuda_runtime_api.h>
#include <qkernels.h>

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <vector>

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

using Context = std::unique_ptr<qk_context, decltype(&qk_destroy)>;
using Weights = std::unique_ptr<qk_weights, decltype(&qk_destroy_weights)>;

inline Context create_context(qk_device_type type, uint64_t flags = 0) {
  qk_context_options options{};
  options.struct_size = sizeof options;
  options.device_type = type;
  options.flags = flags;
  qk_context *context = nullptr;
  check_status(qk_create(&options, &context));
  return {context, qk_destroy};
}

using DeviceMemory = std::unique_ptr<void, decltype(&cudaFree)>;

inline DeviceMemory allocate(int64_t bytes) {
  void *memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return {memory, cudaFree};
}

template <typename Element>
DeviceMemory upload(const std::vector<Element> &elements) {
  const size_t bytes = elements.size() * sizeof(Element);
  DeviceMemory memory = allocate(static_cast<int64_t>(bytes));
  check(cudaMemcpy(memory.get(), elements.data(), bytes, cudaMemcpyHostToDevice));
  return memory;
}

}  // namespace qk::bench
