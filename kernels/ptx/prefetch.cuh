#pragma once

namespace qk::cuda {

// Starts to bring global memory into L2. Every write passes through there, so this may come before
// wait_for_previous_kernel().
__device__ __forceinline__ void prefetch_to_l2(const void *global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

}  // namespace qk::cuda
