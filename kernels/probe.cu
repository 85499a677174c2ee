#include "kernels/probe.h"

namespace qk::cuda {
namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int kMaxThreads = kWarpSize;
#else
constexpr int kMaxThreads = 1;
#endif

__global__ void __launch_bounds__(kMaxThreads) probe(int /*unused*/) {}

}  // namespace

Kernel<int> probe_kernel() { return probe; }

}  // namespace qk::cuda
