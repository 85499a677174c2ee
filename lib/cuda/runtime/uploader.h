// Copies from pageable memory to the device faster than CUDA does. CUDA moves the bytes into pinned
// memory on one thread, which is most of the time that loading a model takes; this uses several.
// Use and destroy it within a BlockingScope.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>
#include <mutex>

namespace qk::cuda {

class Uploader {
 public:
  // Allocates whatever copies of up to this size need.
  void prepare(int64_t bytes);

  // As enqueue_copy(), but it may wait for the stream.
  void copy(void *destination, const void *source, int64_t bytes, cudaStream_t stream);

 private:
  std::mutex mutex_;
  std::unique_ptr<void, cudaError_t (*)(void *)> pinned_{nullptr, cudaFreeHost};
};

}  // namespace qk::cuda
