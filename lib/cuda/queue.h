// A stream of one blocking call's own, so that it waits for no other work. The device stays current
// while this lives.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <optional>

#include "kernels/weights/conversion.h"
#include "lib/cuda/runtime/pool.h"
#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {

class Queue {
 public:
  Queue(int device, const Pool &pool)
      : scope_(device), device_(device), pool_(pool), stream_(create_stream()) {}
  ~Queue() {
    cudaStreamSynchronize(stream_);  // this is also when the pool gives freed memory back
    cudaStreamDestroy(stream_);
  }
  Queue(const Queue &) = delete;
  Queue &operator=(const Queue &) = delete;

  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] const Pool &pool() const { return pool_; }
  [[nodiscard]] cudaStream_t stream() const { return stream_; }

  void finish() const { check(cudaStreamSynchronize(stream_), "converting weights"); }

  // Whether kernels can read it where it is, at full speed.
  [[nodiscard]] bool is_local(const void *memory) const {
    const cudaPointerAttributes attributes = attributes_of(memory);
    return attributes.type == cudaMemoryTypeDevice && attributes.device == device_;
  }

  [[nodiscard]] Pool::Buffer allocate(int64_t bytes) const {
    return bytes == 0 ? nullptr : pool_.allocate(bytes, stream_);
  }

  // A source in pageable memory has been read when this returns.
  void copy(void *destination, const void *source, int64_t bytes) const {
    if (bytes > 0) {
      enqueue_copy(destination, source, bytes, stream_);
    }
  }

  template <typename Args>
  void launch(Kernel<Args> kernel, const Args &args, int64_t items) const {
    launch_kernel(kernel, launch_for_items(items), stream_, args);
  }

  // Runs a kernel that reports its first bad value, in a matrix with this many columns.
  template <typename Args>
  std::optional<Position> run_checking(Kernel<Args> kernel, Args args, int64_t items,
                                       int64_t columns) const {
    FirstFault fault = kNoFault;
    const Pool::Buffer on_device = allocate(sizeof fault);
    args.fault = static_cast<FirstFault *>(on_device.get());
    copy(args.fault, &fault, sizeof fault);
    launch(kernel, args, items);
    copy(&fault, args.fault, sizeof fault);
    finish();
    const auto index = static_cast<int64_t>(fault);
    return fault == kNoFault ? std::nullopt
                             : std::optional(Position{index / columns, index % columns});
  }

 private:
  BlockingScope scope_;
  int device_;
  const Pool &pool_;
  cudaStream_t stream_;
};

}  // namespace qk::cuda
