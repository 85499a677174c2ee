#pragma once

namespace qk::cuda {

// Starts to bring global memory into L2. Every write passes through there, so this may come before
// wait_for_previous_kernel().
__device__ __forceinline__ void prefetch_to_l2(const void *global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

// The same for whole, aligned 16-byte pieces. Code for sm_80 does nothing.
__device__ __forceinline__ void prefetch_bulk(const void *global, int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(global), "r"(bytes));
#endif
}

}  // namespace qk::cuda
