// The CUDA runtime, with failures as qk::Error and no lasting change to the calling thread.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/kernel.h"

namespace qk::cuda {

// `doing` completes "while ...".
void check(cudaError_t result, const char *doing);

// Makes a device current, and puts back what was.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  ~DeviceScope();
  DeviceScope(const DeviceScope &) = delete;
  DeviceScope &operator=(const DeviceScope &) = delete;

 private:
  bool switched_ = false;
  void *previous_context_ = nullptr;
};

// While any thread captures a graph, CUDA refuses allocations and waits from every other thread,
// and spoils that capture, unless they are declared unrelated to it. This declares so.
class UnrelatedToCapture {
 public:
  UnrelatedToCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~UnrelatedToCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  UnrelatedToCapture(const UnrelatedToCapture &) = delete;
  UnrelatedToCapture &operator=(const UnrelatedToCapture &) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

// Both of the above, for calls that allocate or wait.
struct BlockingScope {
  explicit BlockingScope(int device) : device_scope(device) {}
  DeviceScope device_scope;  // first, or the next would start CUDA on the thread's default device
  UnrelatedToCapture unrelated;
};

// One that does not synchronize with the default stream.
cudaStream_t create_stream();

// No device need be current.
bool is_capturing(cudaStream_t stream);

// Refuses a stream that is capturing, which a wait would spoil.
void wait_for_stream(cudaStream_t stream);

cudaPointerAttributes attributes_of(const void *memory);

// Between any two kinds of memory.
void enqueue_copy(void *destination, const void *source, int64_t bytes, cudaStream_t stream);

cudaFuncAttributes load_untyped(const void *kernel);

// Loads a kernel on the current device. Fails if this build has no code for it.
template <typename Args>
cudaFuncAttributes load(Kernel<Args> kernel) {
  return load_untyped(reinterpret_cast<const void *>(kernel));
}

// Shared memory and L1 are one store. Where copies bypass L1, room for the next kernel's CTAs is
// worth more. But each ordinary load in flight holds a line of it.
enum class Preferred { kSharedMemory, kL1 };

void allow_shared_memory(const void *kernel, int bytes, Preferred preferred);

// The same, for a kernel that takes up to `bytes` of dynamic shared memory.
template <typename Args>
void load_with_shared_memory(Kernel<Args> kernel, int bytes,
                             Preferred preferred = Preferred::kSharedMemory) {
  load(kernel);
  allow_shared_memory(reinterpret_cast<const void *>(kernel), bytes, preferred);
}

struct Launch {
  dim3 grid;
  dim3 block;
  dim3 cluster;
  int shared_bytes = 0;
  bool dependent = false;  // only for a kernel that calls wait_for_previous_kernel()
};

// For a kernel that shares `count` items among a grid of any size.
Launch launch_for_items(int64_t count);

void launch_untyped(const void *kernel, const Launch &launch, cudaStream_t stream, void *args);

template <typename Args>
void launch_kernel(Kernel<Args> kernel, const Launch &launch, cudaStream_t stream,
                   const Args &args) {
  launch_untyped(reinterpret_cast<const void *>(kernel), launch, stream, const_cast<Args *>(&args));
}

}  // namespace qk::cuda
