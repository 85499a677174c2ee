// A context's stream-ordered memory, for workspaces and the temporaries of packing. Make and
// destroy it within a BlockingScope, and use it with the context's device current.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>

#include "lib/cuda/runtime/graph_buffers.h"

namespace qk::cuda {

class Pool {
 public:
  struct GiveBack {
    cudaStream_t stream;
    GraphBuffers::Buffer *borrowed;  // null if the memory is to be freed in the stream
    void operator()(void *memory) const noexcept;
  };
  // Usable by work in its stream that is enqueued while it lives. Under capture, the graph owns
  // a small one, and gets nodes that allocate and free a large one.
  using Buffer = std::unique_ptr<void, GiveBack>;

  // Up to `kept_bytes` stay with the pool between calls. The rest goes back to the device.
  Pool(int device, uint64_t kept_bytes);

  [[nodiscard]] Buffer allocate(int64_t bytes, cudaStream_t stream) const;

 private:
  // CUDA defers destroying a pool until work in flight has freed its buffers.
  std::unique_ptr<CUmemPoolHandle_st, cudaError_t (*)(cudaMemPool_t)> pool_;
  mutable GraphBuffers graph_buffers_;
};

}  // namespace qk::cuda
