#include "lib/cuda/kernel_table.h"

#include <algorithm>

#include "kernels/conversion.h"
#include "kernels/dequantize.h"
#include "kernels/e8p_rounding.h"
#include "kernels/finishing.h"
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
void load_family(const std::vector<Instantiation<Args>> &family, int shared_bytes) {
  for (const auto &[variant, kernel] : family) {
    load_with_shared_memory(kernel, shared_bytes);
  }
}

int count_resident_clusters(int size, int shared_bytes) {
  cudaLaunchAttribute cluster{};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {1, static_cast<unsigned>(size), 1};
  const cudaLaunchConfig_t config{dim3(1, size), dim3(kWarpSize), static_cast<size_t>(shared_bytes),
                                  nullptr,       &cluster,        1};
  int count = 0;
  check(cudaOccupancyMaxActiveClusters(
            &count, reinterpret_cast<const void *>(mma_kernels().front().kernel), &config),
        "asking how clusters fit");
  return count;
}

template <typename Item>
std::vector<Item> joined(std::vector<Item> first, const std::vector<Item> &second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

const std::vector<Instantiation<mma::Args>> &mma_kernels() {
  static const auto all = joined(mma::int4_kernels(), mma::int8_kernels());
  return all;
}

const std::vector<Instantiation<wgmma::Args>> &wgmma_kernels() {
  static const auto all = joined(wgmma::int4_kernels(), wgmma::int8_kernels());
  return all;
}

DeviceLimits load_kernels(int device) {
  DeviceLimits limits;
  limits.multiprocessors = attribute_of(device, cudaDevAttrMultiProcessorCount);
  limits.shared_bytes = attribute_of(device, cudaDevAttrMaxSharedMemoryPerBlockOptin);
  limits.memory_bytes_per_cycle = static_cast<int>(  // two transfers a clock
      int64_t{2} * attribute_of(device, cudaDevAttrMemoryClockRate) *
      attribute_of(device, cudaDevAttrGlobalMemoryBusWidth) / 8 /
      attribute_of(device, cudaDevAttrClockRate));
  limits.has_clusters = load(staging_kernel()).ptxVersion >= 90;
  limits.has_wgmma = load(wgmma_kernels().front().kernel).maxThreadsPerBlock > 1;
  load(pack_kernel());
  load(dequantize_kernel(4));
  load(dequantize_kernel(8));
  load(finishing_kernel());
  load(quantize_kernel());
  load(rounding_kernel());
  load(scatter_kernel());
  load_family(mma_kernels(), limits.shared_bytes);
  if (limits.has_wgmma) {
    load_family(wgmma_kernels(), limits.shared_bytes);
  }
  limits.resident_clusters[1] = limits.multiprocessors;
  for (int size = 2; limits.has_clusters && size <= kMaxCluster; ++size) {
    limits.resident_clusters[size] = count_resident_clusters(size, limits.shared_bytes);
  }
  return limits;
}

}  // namespace qk::cuda
