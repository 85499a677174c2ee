#include "lib/cuda/kernel_table.h"

#include "kernels/gemm/finishing.h"
#include "kernels/gemm/quantize_x.h"
#include "kernels/gemm/staging.h"
#include "kernels/probe.h"
#include "kernels/weights/e8p_rounding.h"
#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {
namespace {

int attribute_of(int device, cudaDeviceAttr attribute) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, device), "describing the device");
  return value;
}

// A MIG slice or a green context refuses the sizes that it has no room for.
int count_resident_clusters(int size, int shared_bytes) {
  cudaLaunchAttribute cluster{};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {1, static_cast<unsigned>(size), 1};
  const cudaLaunchConfig_t config{dim3(1, size), dim3(1),  static_cast<size_t>(shared_bytes),
                                  nullptr,       &cluster, 1};
  int count = 0;
  const auto *probe = reinterpret_cast<const void *>(probe_kernel());
  if (cudaOccupancyMaxActiveClusters(&count, probe, &config) != cudaSuccess) {
    cudaGetLastError();
    return 0;
  }
  return count;
}

}  // namespace

const FormatKernels &kernels_of(FormatId id) {
  const FormatKernels *kernels = built_kernels(id);
  if (kernels == nullptr) {
    fail(QK_UNSUPPORTED, "this build has no GPU kernels for ", traits_of(id).name,
         "; see QK_CUDA_FORMATS");
  }
  return *kernels;
}

DeviceLimits query_limits(int device) {
  DeviceLimits limits;
  limits.sm_count = attribute_of(device, cudaDevAttrMultiProcessorCount);
  limits.shared_bytes = attribute_of(device, cudaDevAttrMaxSharedMemoryPerBlockOptin);
  limits.memory_bytes_per_cycle =
      memory_bytes_per_cycle(limits.sm_count, attribute_of(device, cudaDevAttrClockRate),
                             attribute_of(device, cudaDevAttrMemoryClockRate),
                             attribute_of(device, cudaDevAttrGlobalMemoryBusWidth));
  const cudaFuncAttributes probe = load(probe_kernel());
  limits.has_clusters = probe.ptxVersion >= 90;
  limits.has_wgmma = probe.maxThreadsPerBlock > 1;

  load_with_shared_memory(probe_kernel(), limits.shared_bytes);
  limits.resident_clusters[1] = limits.sm_count;
  for (int size = 2; limits.has_clusters && size <= kMaxCluster; ++size) {
    limits.resident_clusters[size] = count_resident_clusters(size, limits.shared_bytes);
  }
  return limits;
}

void load_shared_kernels(const DeviceLimits &limits) {
  load_with_shared_memory(staging_kernel(DType::kFloat16), limits.shared_bytes);
  load_with_shared_memory(staging_kernel(DType::kFloat32), limits.shared_bytes);
  load_with_shared_memory(shared_staging_kernel(), limits.shared_bytes);
  load_with_shared_memory(finishing_kernel(), limits.shared_bytes);
  load(normalizing_kernel());
  for (const XRule rule : {XRule::kFp8Token, XRule::kFp8Group, XRule::kInt8Token}) {
    load_with_shared_memory(quantizing_kernel(rule), 0);
  }
  load(rounding_kernel());
  load(scatter_kernel());
  load(bad_code_kernel());
  load(plane_kernel());
  load(gain_kernel());
}

void load_format_kernels(const DeviceLimits &limits, FormatId id) {
  const FormatKernels &kernels = kernels_of(id);
  load(kernels.pack);
  load(kernels.dequantize);
  load(kernels.gather);
  load(kernels.unpack);
  if (kernels.quantize != nullptr) {
    load(kernels.quantize);
  }
  load_with_shared_memory(kernels.transposed_float32, 0);
  for (const auto &[variant, kernel] : kernels.gemv) {
    load_with_shared_memory(kernel, limits.shared_bytes, Preferred::kL1);
  }
  for (const auto &[variant, kernel] : kernels.mma) {
    load_with_shared_memory(kernel, limits.shared_bytes);
  }
  for (const auto &[variant, kernel] : kernels.transposed) {
    if (limits.has_wgmma || !transposed::uses_wgmma(variant.x_rows)) {
      load_with_shared_memory(kernel, limits.shared_bytes);
    }
  }
  if (limits.has_wgmma) {
    for (const auto &[variant, kernel] : kernels.wgmma) {
      load_with_shared_memory(kernel, limits.shared_bytes);
    }
  }
}

}  // namespace qk::cuda
