#include "lib/cuda/runtime/runtime.h"

#include <algorithm>
#include <array>

#include "lib/core/arithmetic.h"
#include "lib/core/error.h"
#include "lib/cuda/runtime/driver.h"

namespace qk::cuda {

void check(cudaError_t result, const char *doing) {
  if (result != cudaSuccess) {
    cudaGetLastError();  // it has been reported; a later call must not find it again
    if (result == cudaErrorDevicesUnavailable) {
      fail(QK_DEVICE_UNAVAILABLE, "the device is reserved for another process, or closed to all; ",
           "end that process, or see the compute mode in nvidia-smi");
    }
    if (result == cudaErrorInitializationError) {
      fail(QK_DEVICE_UNAVAILABLE, "CUDA does not work in this process; if it was forked after its ",
           "parent used CUDA, spawn it instead");
    }
    fail(result == cudaErrorMemoryAllocation ? QK_OUT_OF_MEMORY : QK_CUDA_ERROR, "CUDA reported ",
         cudaGetErrorName(result), " (", cudaGetErrorString(result), ") while ", doing);
  }
}

// The driver's context is what gets restored: cudaSetDevice would create one, hundreds of megabytes
// large, on device 0 for a thread that had none.
DeviceScope::DeviceScope(int device) {
  int current = 0;
  check(cudaGetDevice(&current), "asking for the current device");
  CUcontext context = nullptr;
  driver().get_current_context(&context);
  if (current != device || context == nullptr) {
    check(cudaSetDevice(device), "selecting the context's device");
    // A thread with no context expects device 0, which it may as well keep.
    switched_ = current != device || device != 0;
    previous_context_ = context;
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has opened the driver
DeviceScope::~DeviceScope() {
  if (switched_) {
    driver().set_current_context(static_cast<CUcontext>(previous_context_));
  }
}

cudaStream_t create_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return stream;
}

bool is_capturing(cudaStream_t stream) {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  return stream != nullptr && driver().is_capturing(stream, &capture) == CUDA_SUCCESS &&
         capture != CU_STREAM_CAPTURE_STATUS_NONE;
}

void wait_for_stream(cudaStream_t stream) {
  // This fails for the default stream, and harmlessly, while a blocking stream captures.
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream, &capture), "looking at the stream");
  require(capture == cudaStreamCaptureStatusNone,
          "stream is capturing a graph, but this call blocks; only compute calls can be captured");
  check(cudaStreamSynchronize(stream), "waiting for the stream");
}

cudaPointerAttributes attributes_of(const void *memory) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, memory), "asking where a pointer points");
  return attributes;
}

void enqueue_copy(void *destination, const void *source, int64_t bytes, cudaStream_t stream) {
  // A pool's memory is not mapped on other devices, so a copy between two must name both.
  const cudaPointerAttributes to = attributes_of(destination);
  const cudaPointerAttributes from = attributes_of(source);
  const bool between_devices = to.type == cudaMemoryTypeDevice &&
                               from.type == cudaMemoryTypeDevice && to.device != from.device;
  check(between_devices
            ? cudaMemcpyPeerAsync(destination, to.device, source, from.device, bytes, stream)
            : cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, stream),
        "copying");
}

cudaFuncAttributes load_untyped(const void *kernel) {
  cudaFuncAttributes attributes{};
  const cudaError_t result = cudaFuncGetAttributes(&attributes, kernel);
  if (result == cudaErrorNoKernelImageForDevice || result == cudaErrorInvalidDeviceFunction ||
      result == cudaErrorUnsupportedPtxVersion) {
    cudaGetLastError();
    fail(QK_DEVICE_UNAVAILABLE, "this build has no code that the card and its driver can run (",
         cudaGetErrorString(result), "); update the driver, or see QK_CUDA_ARCHITECTURES");
  }
  check(result, "loading a kernel");
  return attributes;
}

void allow_shared_memory(const void *kernel, int bytes, Preferred preferred) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
        "raising a kernel's limit of shared memory");
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                             preferred == Preferred::kL1 ? cudaSharedmemCarveoutDefault
                                                         : cudaSharedmemCarveoutMaxShared),
        "dividing shared memory from L1");
}

Launch launch_for_items(int64_t count) {
  constexpr int kBlockThreads = 128;
  constexpr int64_t kMaxBlocks = 1 << 16;
  Launch launch;
  launch.grid.x = static_cast<unsigned>(std::min(ceil_div(count, kBlockThreads), kMaxBlocks));
  launch.block.x = kBlockThreads;
  return launch;
}

void launch_untyped(const void *kernel, const Launch &launch, cudaStream_t stream, void *args) {
  std::array<cudaLaunchAttribute, 2> attributes{};
  cudaLaunchConfig_t config{
      launch.grid, launch.block,      static_cast<size_t>(launch.shared_bytes),
      stream,      attributes.data(), 0};
  if (const dim3 cluster = launch.cluster; cluster.x * cluster.y * cluster.z > 1) {
    cudaLaunchAttribute &attribute = attributes[config.numAttrs++];
    attribute.id = cudaLaunchAttributeClusterDimension;
    attribute.val.clusterDim = {cluster.x, cluster.y, cluster.z};
  }
  if (launch.dependent) {
    cudaLaunchAttribute &attribute = attributes[config.numAttrs++];
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
  }
  check(cudaLaunchKernelExC(&config, kernel, &args), "launching a kernel");
}

}  // namespace qk::cuda
