// Small workspaces for calls that are being captured.
//
// Stream-ordered memory would put nodes that allocate and free into the graph, and a kernel cannot
// be launched as a dependent across those: that cost 3 microseconds a call. So a graph owns these
// buffers for as long as it lives, and its calls in one stream take turns with them.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace qk::cuda {

class GraphBuffers {
 public:
  // Graphs share the memory of their nodes, but not these, and large calls hardly notice the nodes.
  static constexpr int64_t kMaxBytes = int64_t{8} << 20;

  struct Buffer {
    uint64_t capture;
    cudaStream_t stream;
    std::thread::id thread;  // since each has a default stream of its own, under one handle
    int64_t bytes;
    void *memory = nullptr;
    bool lent = false;                  // only that thread uses this
    std::atomic<bool> orphaned{false};  // the graph is gone, and has finished running
  };

  explicit GraphBuffers(cudaMemPool_t pool) : pool_(pool) {}
  ~GraphBuffers();
  GraphBuffers(const GraphBuffers &) = delete;
  GraphBuffers &operator=(const GraphBuffers &) = delete;

  // Null unless the stream is capturing. The borrower clears `lent` once it has enqueued its work.
  Buffer *borrow(int64_t bytes, cudaStream_t stream);

 private:
  Buffer &add(uint64_t capture, cudaGraph_t graph, cudaStream_t stream, int64_t bytes);

  cudaMemPool_t pool_;
  cudaStream_t own_stream_ = nullptr;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Buffer>> buffers_;
};

}  // namespace qk::cuda
