#include "lib/cuda/discovery.h"

#include <cuda_runtime_api.h>

#include "lib/core/error.h"
#include "lib/cuda/cuda_backend.h"
#include "lib/cuda/runtime.h"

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

}  // namespace

bool machine_has_gpu() {
  int count = 0;
  const cudaError_t result = count_devices(count);
  return driver_version() != 0 && result != cudaErrorNoDevice && result != cudaErrorStubLibrary;
}

DeviceDescription find_device(int index) {
  int count = 0;
  const cudaError_t result = count_devices(count);
  if (driver_version() == 0) {
    fail(QK_DEVICE_UNAVAILABLE, "no NVIDIA driver was found; install one, or use the CPU");
  }
  if (result == cudaErrorInsufficientDriver) {
    fail(QK_DEVICE_UNAVAILABLE, "the NVIDIA driver supports CUDA ", version_text(driver_version()),
         ", but the library was built with CUDA ", version_text(CUDART_VERSION),
         "; update the driver, or build with an older toolkit");
  }
  if (result != cudaSuccess) {
    fail(QK_DEVICE_UNAVAILABLE, "CUDA cannot start: ", cudaGetErrorString(result));
  }
  if (index >= count) {
    fail(QK_DEVICE_UNAVAILABLE, "device_index is ", index, ", but CUDA sees ", count, " device(s)");
  }

  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "describing the device");
  if (properties.major < 8) {
    fail(QK_DEVICE_UNAVAILABLE, properties.name, " has compute capability ", properties.major, ".",
         properties.minor, ", but the kernels need 8.0 or later; use another card, or the CPU");
  }
  return {QK_DEVICE_CUDA, index, properties.multiProcessorCount, properties.name};
}

}  // namespace qk::cuda
