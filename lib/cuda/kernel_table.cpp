#include "lib/cuda/kernel_table.h"

#include <algorithm>
#include <iterator>

#include "kernels/gemm/finishing.h"
#include "kernels/gemm/staging.h"
#include "kernels/weights/conversion.h"
#include "kernels/weights/dequantize.h"
#include "kernels/weights/e8p_rounding.h"
#include "lib/core/error.h"
#include "lib/cuda/runtime/runtime.h"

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

// Joins kernels_of<codec>() for every codec of this build. The result is never destroyed, since
// other threads may still multiply while the process exits.
template <typename Args, typename KernelsOf>
const std::vector<Instantiation<Args>> &for_built_codecs(KernelsOf kernels_of) {
  auto &all = *new std::vector<Instantiation<Args>>;
  [&]<Codec... kCodecs>() {
    (std::ranges::copy(kernels_of.template operator()<kCodecs>(), std::back_inserter(all)), ...);
  }.template operator()<QK_BUILT_CODECS>();
  return all;
}

}  // namespace

const std::vector<Instantiation<mma::Args>> &mma_kernels() {
  static const auto &all =
      for_built_codecs<mma::Args>([]<Codec kCodec> { return mma::kernels_for<kCodec>(); });
  return all;
}

const std::vector<Instantiation<wgmma::Args>> &wgmma_kernels() {
  static const auto &all =
      for_built_codecs<wgmma::Args>([]<Codec kCodec> { return wgmma::kernels_for<kCodec>(); });
  return all;
}

const std::vector<Instantiation<transposed::Args>> &transposed_kernels() {
  static const auto &all = for_built_codecs<transposed::Args>(
      []<Codec kCodec> { return transposed::kernels_for<kCodec>(); });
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
  limits.has_clusters = load(staging_kernel(DType::kFloat32)).ptxVersion >= 90;
  limits.has_wgmma = load(wgmma_kernels().front().kernel).maxThreadsPerBlock > 1;
  for (const Codec codec : {QK_BUILT_CODECS}) {
    load(pack_kernel(codec));
    load(dequantize_kernel(codec, false));
    load(dequantize_kernel(codec, true));
    load_with_shared_memory(transposed::float_kernel(codec), 0);
  }
  load_with_shared_memory(staging_kernel(DType::kFloat16), limits.shared_bytes);
  load_with_shared_memory(shared_staging_kernel(), limits.shared_bytes);
  load_with_shared_memory(transposed::panel_kernel(), limits.shared_bytes);
  load_with_shared_memory(finishing_kernel(), limits.shared_bytes);
  load_with_shared_memory(staging_kernel(DType::kFloat32), limits.shared_bytes);
  load(quantize_kernel());
  load(rounding_kernel());
  load(scatter_kernel());
  load_family(mma_kernels(), limits.shared_bytes);
  load_family(transposed_kernels(), limits.shared_bytes);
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
