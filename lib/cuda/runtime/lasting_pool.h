// Device memory that outlasts the call that asked for it. cudaMalloc would round each piece up to
// 2 MiB. Make, use and destroy it within a BlockingScope.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>

namespace qk::cuda {

// CUDA defers destroying a pool until work in flight has freed its memory.
using PoolHandle = std::unique_ptr<CUmemPoolHandle_st, cudaError_t (*)(cudaMemPool_t)>;

// Up to `kept_bytes` stay with the pool when they are free. The rest goes back to the device.
PoolHandle create_pool(int device, uint64_t kept_bytes);

class LastingPool {
 public:
  explicit LastingPool(int device);

  [[nodiscard]] int device() const { return device_; }

  // Usable at once, in any stream. `what` completes "allocating so many bytes for ...".
  [[nodiscard]] void *allocate(int64_t bytes, const char *what) const;

  // No work may still use the memory.
  void free(void *memory) const noexcept;

  // Memory whose last owner, in any scope, waits for all work on the device and then frees it. The
  // pool must outlive it.
  [[nodiscard]] std::shared_ptr<void> allocate_shared(int64_t bytes, const char *what) const;

 private:
  int device_;
  PoolHandle pool_;
  std::unique_ptr<CUstream_st, cudaError_t (*)(cudaStream_t)> stream_;
};

}  // namespace qk::cuda
