// PDL and clusters. Code for sm_80 has neither, and is never launched with them.
#pragma once

#include <cstdint>

#include "kernels/ptx/copy.cuh"

namespace qk::cuda {

// Waits until the kernel ahead in the stream is complete and its writes are visible. Before this,
// read only packed weights and write no global memory. After it, never read other data through
// const __restrict__, __ldg or ld.global.nc: the compiler moves those loads across it.
__device__ __forceinline__ void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel in the stream may start once every CTA has said this, or exited. Products say
// it just after their own wait. Sooner, the CTAs of several kernels queue for room at once;
// later, some SMs have already emptied. Either way the next CTAs are spread unevenly.
__device__ __forceinline__ void allow_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// The halves of a barrier for every thread of the cluster, after which they see each other's shared
// memory.
__device__ __forceinline__ void cluster_arrive() {
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
  // A plain release is a fence for global memory too, which takes a third of a microsecond.
  asm volatile(
      "fence.release.sync_restrict::shared::cta.cluster; barrier.cluster.arrive.relaxed;" ::
          : "memory");
#elif __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive.release;" ::: "memory");
#endif
}

__device__ __forceinline__ void cluster_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.wait.acquire;" ::: "memory");
#endif
}

__device__ __forceinline__ void cluster_sync() {
  cluster_arrive();
  cluster_wait();
}

// The same barrier with no ordering of memory: enough to keep a CTA alive while others read it.
__device__ __forceinline__ void cluster_rendezvous() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
#endif
}

// Reads this place in the shared memory of the cluster's CTA `rank`.
__device__ __forceinline__ float4 load_from_cta(const float4 *shared, int rank) {
#if __CUDA_ARCH__ >= 900
  float4 values;
  asm volatile(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %4, %5;"
      "  ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [remote]; }"
      : "=f"(values.x), "=f"(values.y), "=f"(values.z), "=f"(values.w)
      : "r"(shared_address(shared)), "r"(rank)
      : "memory");
  return values;
#else
  return *shared;
#endif
}

// A barrier for the CTA's first `threads` threads, which are whole warps.
__device__ __forceinline__ void sync_threads(int threads) {
  asm volatile("bar.sync 1, %0;" ::"r"(threads) : "memory");
}

// Counts the warp at that barrier, after its writes, and does not wait.
__device__ __forceinline__ void arrive_threads(int threads) {
  asm volatile("bar.arrive 1, %0;" ::"r"(threads) : "memory");
}

}  // namespace qk::cuda
