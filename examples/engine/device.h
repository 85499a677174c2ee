// What any engine has already: error checks, owners for handles, memory, loops and graphs. This is
// the only file that knows whether nvcc is compiling it.
#pragma once

#include <qkernels.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#ifdef _OPENMP
#include <omp.h>
#endif

inline void require(bool condition, const std::string &complaint) {
  if (!condition) {
    throw std::runtime_error(complaint);
  }
}

inline void check(qk_status status) {
  if (status != QK_OK) {
    throw std::runtime_error(qk_last_error());
  }
}

#ifdef __CUDACC__
#define ANYWHERE __host__ __device__
inline constexpr bool kHasCuda = true;

inline void check(cudaError_t result) {
  require(result == cudaSuccess, cudaGetErrorString(result));
}

template <typename Body>
__global__ void for_each_kernel(int64_t count, Body body) {
  if (const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count) {
    body(i);
  }
}
#else
#define ANYWHERE
inline constexpr bool kHasCuda = false;
#endif

#ifdef _OPENMP
// A qk_parallel_for. The library's own threads would spin against OpenMP's.
inline void openmp_for(int64_t begin, int64_t end, int64_t /*grain*/, qk_loop_body body, void *data,
                       void * /*user*/) {
#pragma omp parallel for
  for (int64_t i = begin; i < end; ++i) {
    body(i, i + 1, data);
  }
}
#endif

// A context with one stream. It must outlive its buffers.
class Device {
 public:
  explicit Device(qk_device_type type) {
    require(kHasCuda || type != QK_DEVICE_CUDA, "this engine was built without a CUDA compiler");
    qk_context_options options{.struct_size = sizeof options,
                               .device_type = kHasCuda ? type : QK_DEVICE_CPU};
#ifdef _OPENMP
    options.cpu_threads = omp_get_max_threads();
    options.cpu_parallel_for = openmp_for;
#endif
    qk_context *context = nullptr;
    check(qk_create(&options, &context));
    context_.reset(context, qk_destroy);
    check(qk_get_context_info(context, &info_));
    qk_stream stream = nullptr;
    check(qk_create_stream(context, &stream));
    stream_.reset(stream, [context](qk_stream own) { qk_destroy_stream(context, own); });
  }

  [[nodiscard]] qk_context *context() const { return context_.get(); }
  [[nodiscard]] qk_stream stream() const { return stream_.get(); }
  [[nodiscard]] const char *name() const { return info_.device_name; }

  template <typename T = float>
  [[nodiscard]] std::shared_ptr<T> allocate(int64_t count) const {
    void *memory = nullptr;
    check(qk_allocate(context(), count * int64_t{sizeof(T)}, &memory));
    return {static_cast<T *>(memory), [owner = context()](T *own) { qk_free(owner, own); }};
  }

  // In either direction, after the work enqueued so far. It waits.
  template <typename T>
  void copy(T *to, const T *from, int64_t count) const {
    check(qk_copy(context(), to, from, count * int64_t{sizeof(T)}, stream()));
    check(qk_synchronize(context(), stream()));
  }

  [[nodiscard]] std::shared_ptr<float> upload(const std::vector<float> &values) const {
    auto buffer = allocate(std::ssize(values));
    copy(buffer.get(), values.data(), std::ssize(values));
    return buffer;
  }

  // Enqueues body(0) to body(count - 1), in any order.
  template <typename Body>
  void for_each(int64_t count, Body body) const {
#ifdef __CUDACC__
    if (info_.device_type == QK_DEVICE_CUDA) {
      constexpr int kThreads = 128;
      for_each_kernel<<<(count + kThreads - 1) / kThreads, kThreads, 0, stream()>>>(count, body);
      return check(cudaGetLastError());
    }
#endif
#ifdef _OPENMP
#pragma omp parallel for
#endif
    for (int64_t i = 0; i < count; ++i) {
      body(i);
    }
  }

  // A function that enqueues the same work as `enqueue` does. On a GPU it replays a CUDA graph.
  [[nodiscard]] std::function<void()> record(std::function<void()> enqueue) const {
#ifdef __CUDACC__
    if (info_.device_type == QK_DEVICE_CUDA) {
      cudaGraph_t recording = nullptr;
      cudaGraphExec_t graph = nullptr;
      check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal));
      enqueue();
      check(cudaStreamEndCapture(stream(), &recording));
      check(cudaGraphInstantiate(&graph, recording, 0));
      check(cudaGraphDestroy(recording));
      return [owned = std::shared_ptr<CUgraphExec_st>(graph, cudaGraphExecDestroy), in = stream()] {
        check(cudaGraphLaunch(owned.get(), in));
      };
    }
#endif
    return enqueue;
  }

 private:
  std::shared_ptr<qk_context> context_;
  std::shared_ptr<CUstream_st> stream_;
  qk_context_info info_{.struct_size = sizeof(qk_context_info)};
};

using Floats = std::shared_ptr<float>;  // in device memory
