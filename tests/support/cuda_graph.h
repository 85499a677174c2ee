// For tests that call the CUDA runtime themselves.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>

namespace qk::test {

inline void cuda_ok(cudaError_t error) {
  if (error != cudaSuccess) {
    cudaGetLastError();  // or the next test would be blamed
    throw std::runtime_error(cudaGetErrorString(error));
  }
}

class Graph {
 public:
  // Captures in the strictest mode, in which an unsafe call on any thread spoils the capture.
  Graph(cudaStream_t stream, const std::function<void()> &enqueue) : stream_(stream) {
    cudaGraph_t graph = nullptr;
    cuda_ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    try {
      enqueue();
    } catch (...) {
      cudaStreamEndCapture(stream, &graph);
      graph_.reset(graph);
      cudaGetLastError();
      throw;
    }
    cuda_ok(cudaStreamEndCapture(stream, &graph));
    graph_.reset(graph);
    instantiate();
  }

  // A clone, which outlives the original.
  void become_clone() {
    cudaGraph_t clone = nullptr;
    cuda_ok(cudaGraphClone(&clone, graph_.get()));
    graph_.reset(clone);
    instantiate();
  }

  void launch() const { cuda_ok(cudaGraphLaunch(executable_.get(), stream_)); }

  // Replays it, and waits.
  void run() const {
    launch();
    cuda_ok(cudaStreamSynchronize(stream_));
  }

  [[nodiscard]] int64_t nodes() const {
    size_t count = 0;
    cuda_ok(cudaGraphGetNodes(graph_.get(), nullptr, &count));
    return static_cast<int64_t>(count);
  }

 private:
  struct Destroy {
    void operator()(cudaGraph_t graph) const { cudaGraphDestroy(graph); }
    void operator()(cudaGraphExec_t executable) const { cudaGraphExecDestroy(executable); }
  };

  void instantiate() {
    cudaGraphExec_t executable = nullptr;
    cuda_ok(cudaGraphInstantiateWithFlags(&executable, graph_.get(), 0));
    executable_.reset(executable);
  }

  cudaStream_t stream_;
  std::unique_ptr<CUgraph_st, Destroy> graph_;
  std::unique_ptr<CUgraphExec_st, Destroy> executable_;
};

}  // namespace qk::test
