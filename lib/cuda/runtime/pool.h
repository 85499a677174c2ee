// A context's memory: workspaces, the temporaries of packing, and blocks. Make and destroy
// it within a BlockingScope, and use it with the context's device current.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>

#include "lib/cuda/runtime/graph_buffers.h"
#include "lib/cuda/runtime/lasting_pool.h"
#include "lib/cuda/runtime/uploader.h"

namespace qk::cuda {

class Pool {
 public:
  struct GiveBack {
    cudaStream_t stream;
    const GraphBuffers *lender;  // null if the memory is to be freed in the stream
    void operator()(void *memory) const noexcept;
  };
  // Usable by work in its stream that is enqueued while it lives. Under capture, the graph owns it.
  using Buffer = std::unique_ptr<void, GiveBack>;

  // Up to `kept_bytes` of buffers stay with the pool between calls.
  Pool(int device, uint64_t kept_bytes)
      : buffers_(create_pool(device, kept_bytes)), lasting_(device), graph_buffers_(lasting_) {}

  [[nodiscard]] Buffer allocate(int64_t bytes, cudaStream_t stream) const;

  [[nodiscard]] const LastingPool &lasting() const { return lasting_; }
  [[nodiscard]] Uploader &uploader() const { return uploader_; }

 private:
  PoolHandle buffers_;
  LastingPool lasting_;
  GraphBuffers graph_buffers_;
  mutable Uploader uploader_;
};

}  // namespace qk::cuda
