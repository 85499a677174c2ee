#include "lib/cuda/kernel_table.h"

#include <algorithm>

#include "kernels/conversion.h"
#include "kernels/staging.h"
#include "lib/core/error.h"
#include "lib/cuda/runtime.h"

namespace qk::cuda {
namespace {

int attribute_of(int device, cudaDeviceAttr attribute) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, device), "describing the device");
  return value;
}

template <typename Args>
cudaFuncAttributes load(Kernel<Args> kernel) {
  cudaFuncAttributes attributes{};
  const cudaError_t result =
      cudaFuncGetAttributes(&attributes, reinterpret_cast<const void *>(kernel));
  if (result == cudaErrorNoKernelImageForDevice || result == cudaErrorInvalidDeviceFunction ||
      result == cudaErrorUnsupportedPtxVersion) {
    cudaGetLastError();
    fail(QK_DEVICE_UNAVAILABLE, "this build has no code that the card and its driver can run (",
         cudaGetErrorString(result), "); update the driver, or see QK_CUDA_ARCHITECTURES");
  }
  check(result, "loading a kernel");
  return attributes;
}

template <typename Args>
void allow_shared_memory(Kernel<Args> kernel, int bytes) {
  check(cudaFuncSetAttribute(reinterpret_cast<const void *>(kernel),
                             cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
        "raising a kernel's limit of shared memory");
  // Room for the next kernel's blocks beside this one's is worth more than L1, which copies bypass.
  check(cudaFuncSetAttribute(reinterpret_cast<const void *>(kernel),
                             cudaFuncAttributePreferredSharedMemoryCarveout,
                             cudaSharedmemCarveoutMaxShared),
        "preferring shared memory to L1");
}

}  // namespace

const std::vector<DecodeKernel> &all_decode_kernels() {
  static const auto kernels = [] {
    std::vector<DecodeKernel> all;
    for (const auto some : {decode_kernels<Codec::kInt4>(), decode_kernels<Codec::kInt8>()}) {
      all.insert(all.end(), some.begin(), some.end());
    }
    return all;
  }();
  return kernels;
}

Kernel<DecodeArgs> find_kernel(const WeightFormat &format, DType x_type,
                               const DecodeTiling &tiling) {
  const bool fine = TileLayout(format).is_fine();
  for (const DecodeKernel &kernel : all_decode_kernels()) {
    if (kernel.codec == format.codec && kernel.x_type == x_type && kernel.fine == fine &&
        kernel.warp_strips == tiling.warp_strips && kernel.batch_tiles == tiling.batch_tiles) {
      return kernel.entry;
    }
  }
  fail(QK_INTERNAL_ERROR, "the planner chose a kernel that was not built");
}

DeviceLimits load_kernels(int device) {
  DeviceLimits limits;
  limits.multiprocessors = attribute_of(device, cudaDevAttrMultiProcessorCount);
  limits.shared_bytes = attribute_of(device, cudaDevAttrMaxSharedMemoryPerBlockOptin);
  limits.has_clusters = load(staging_kernel()).ptxVersion >= 90;
  load(pack_kernel());
  load(unpack_kernel());
  load(quantize_kernel());
  load(scatter_kernel());
  for (const DecodeKernel &kernel : all_decode_kernels()) {
    load(kernel.entry);
    allow_shared_memory(kernel.entry, limits.shared_bytes);
  }
  return limits;
}

}  // namespace qk::cuda
