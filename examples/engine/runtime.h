// What any engine has already: error checks, owners for its handles, and an allocator.
#pragma once

#include <cuda_runtime_api.h>
#include <qkernels.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <type_traits>

inline void check(qk_status status) {
  if (status != QK_OK) {
    throw std::runtime_error(qk_last_error());
  }
}

inline void check(cudaError_t result) {
  if (result != cudaSuccess) {
    throw std::runtime_error(cudaGetErrorString(result));
  }
}

template <auto Release>
struct Releaser {
  void operator()(auto *handle) const { Release(handle); }
};

template <typename Handle, auto Release>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<Release>>;

using Context = Owned<qk_context *, qk_destroy>;
using Weights = Owned<qk_weights *, qk_destroy_weights>;
using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

inline Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return Stream(stream);
}

// Records what `enqueue` puts in the stream, without running it.
Graph capture(cudaStream_t stream, const auto &enqueue) {
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  enqueue();
  cudaGraph_t recording = nullptr;
  check(cudaStreamEndCapture(stream, &recording));
  const Owned<cudaGraph_t, cudaGraphDestroy> owner(recording);
  cudaGraphExec_t graph = nullptr;
  check(cudaGraphInstantiate(&graph, recording, 0));
  return Graph(graph);
}

// Hands out pieces of one allocation on the device, and frees them together.
class Arena {
 public:
  explicit Arena(int64_t capacity) : capacity_(capacity) {
    void *memory = nullptr;
    check(cudaMalloc(&memory, capacity));
    memory_.reset(static_cast<std::byte *>(memory));
  }

  template <typename T = std::byte>
  T *take(int64_t count) {
    const int64_t begin = (used_ + kAlignment - 1) / kAlignment * kAlignment;
    used_ = begin + count * int64_t{sizeof(T)};
    if (used_ > capacity_) {
      throw std::runtime_error("the arena is full");
    }
    return reinterpret_cast<T *>(memory_.get() + begin);
  }

 private:
  static constexpr int64_t kAlignment = 256;  // enough for any block or workspace

  Owned<std::byte *, cudaFree> memory_;
  int64_t capacity_;
  int64_t used_ = 0;
};
