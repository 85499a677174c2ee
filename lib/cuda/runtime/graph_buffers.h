// Workspaces for calls that are being captured.
//
// Stream-ordered memory would put nodes that allocate and free into the graph. It could then not be
// cloned, and a kernel cannot be launched as a dependent across those: that costs 3 microseconds a
// call. So a graph owns these buffers for as long as it lives, and calls that follow one another in
// it take turns with them.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>

#include "lib/cuda/runtime/lasting_pool.h"

namespace qk::cuda {

class GraphBuffers {
 public:
  // The pool must outlive this, and no graph may be running when this is destroyed.
  explicit GraphBuffers(const LastingPool &pool);
  ~GraphBuffers();
  GraphBuffers(const GraphBuffers &) = delete;
  GraphBuffers &operator=(const GraphBuffers &) = delete;

  // Null unless the stream is capturing.
  [[nodiscard]] void *borrow(int64_t bytes, cudaStream_t stream) const;

  // Once the borrower has enqueued its work.
  void give_back(void *memory, cudaStream_t stream) const noexcept;

 private:
  struct State;
  std::shared_ptr<State> state_;  // graphs may outlive this
};

}  // namespace qk::cuda
