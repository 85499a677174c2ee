#include "lib/cuda/runtime/discovery.h"

#include <cuda_runtime_api.h>

#include "lib/core/error.h"
#include "lib/cuda/cuda_backend.h"
#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {
namespace {

// 0 if there is no driver.
int driver_version() {
  int version = 0;
  return cudaDriverGetVersion(&version) == cudaSuccess ? version : 0;
}

std::string version_text(int version) { return concat(version / 1000, ".", version % 1000 / 10); }

cudaError_t count_devices(int &count) {
  const cudaError_t result = cudaGetDeviceCount(&count);
  cudaGetLastError();
  return result;
}

const char *remedy_for(cudaError_t failure_to_start) {
  switch (failure_to_start) {
    case cudaErrorNoDevice:
      return "check CUDA_VISIBLE_DEVICES, give a container access to the GPU, or use the CPU";
    case cudaErrorSystemDriverMismatch:
    case cudaErrorCompatNotSupportedOnDevice:
      return "restart the machine if the driver was just updated, and take any other libcuda.so.1 "
             "out of LD_LIBRARY_PATH";
    case cudaErrorInitializationError:
      return "if this process was forked after its parent used CUDA, spawn it instead";
    default:
      return "see what nvidia-smi says, or use the CPU";
  }
}

}  // namespace

bool machine_has_gpu() {
  int count = 0;
  const cudaError_t result = count_devices(count);
  return driver_version() != 0 && result != cudaErrorNoDevice && result != cudaErrorStubLibrary;
}

DeviceDescription find_device(int index) {
  int count = 0;
  const cudaError_t result = count_devices(count);
  if (result == cudaErrorStubLibrary) {
    fail(QK_DEVICE_UNAVAILABLE, "libcuda.so.1 is the toolkit's stub, and not a driver; take its ",
         "folder out of LD_LIBRARY_PATH, or use the CPU");
  }
  if (driver_version() == 0) {
    fail(QK_DEVICE_UNAVAILABLE, "no NVIDIA driver was found; install one, or use the CPU");
  }
  if (result == cudaErrorInsufficientDriver) {
    fail(QK_DEVICE_UNAVAILABLE, "the NVIDIA driver supports CUDA ", version_text(driver_version()),
         ", but the library was built with CUDA ", version_text(CUDART_VERSION),
         "; update the driver, or build with an older toolkit");
  }
  if (result != cudaSuccess) {
    fail(QK_DEVICE_UNAVAILABLE, "CUDA cannot start: ", cudaGetErrorString(result), "; ",
         remedy_for(result));
  }
  if (index >= count) {
    fail(QK_DEVICE_UNAVAILABLE, "device_index is ", index, ", but CUDA sees ", count,
         " device(s); count from 0, and check CUDA_VISIBLE_DEVICES");
  }

  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "describing the device");
  if (properties.major < 8) {
    fail(QK_DEVICE_UNAVAILABLE, properties.name, " has compute capability ", properties.major, ".",
         properties.minor, ", but the kernels need 8.0 or later; use another card, or the CPU");
  }
  if (properties.memoryPoolsSupported == 0) {
    fail(QK_DEVICE_UNAVAILABLE, properties.name, " has no stream-ordered memory; on a virtual ",
         "GPU enable unified memory, or use the CPU");
  }
  return {QK_DEVICE_CUDA, index, properties.multiProcessorCount, properties.name};
}

}  // namespace qk::cuda
