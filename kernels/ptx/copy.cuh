// Asynchronous copies from global to shared memory, 16 bytes a thread.
#pragma once

#include <cstdint>

namespace qk::cuda {

__device__ __forceinline__ uint32_t shared_address(const void *pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

__device__ __forceinline__ uint8_t *shared_pointer(uint32_t address) {
  return static_cast<uint8_t *>(__cvta_shared_to_generic(address));
}

// The same value, with its origin hidden. The compiler then keeps it in a register, where it would
// have worked it out again in every round of a loop.
__device__ __forceinline__ uint32_t kept(uint32_t value) {
  return __shfl_sync(~0U, value, threadIdx.x % 32);
}

// A value on which the warp's lanes agree, moved to a uniform register. What is computed from it
// then takes none of the lanes' own registers.
__device__ __forceinline__ uint32_t uniform(uint32_t value) {
  return __reduce_max_sync(~0U, value);
}

// The CTA's dynamic shared memory, aligned for every use. Hiding where the address comes from
// keeps it in a register: on sm_90 the compiler would rebuild it from a slow special register in
// every loop.
__device__ __forceinline__ uint8_t *dynamic_shared_memory() {
  extern __shared__ __align__(1024) uint8_t memory[];
  const uint32_t address = uniform(shared_address(memory));
  return shared_pointer(address);
}

// Starts a copy that bypasses L1. Both addresses are 16-byte aligned, but a warp's copies merge
// into whole lines only if they also fill whole 128-byte lines of shared memory. Give it no cache
// policy: ptxas 13.0 can encode that as an illegal instruction.
__device__ __forceinline__ void copy16_async(void *shared, const void *global) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)),
               "l"(global)
               : "memory");
}

// The same, reading only the first `bytes` (0 to 16) and filling the rest with zeros.
__device__ __forceinline__ void copy16_async_padded(void *shared, const void *global, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
               "l"(global), "r"(bytes)
               : "memory");
}

// The same, but the bytes become zeros unless `in_bounds`.
__device__ __forceinline__ void copy16_async_or_zero(void *shared, const void *global,
                                                     bool in_bounds) {
  asm volatile(
      "{ .reg .pred zero; setp.eq.b32 zero, %2, 0;"
      "  cp.async.cg.shared.global [%0], [%1], 16, zero; }" ::"r"(shared_address(shared)),
      "l"(global), "r"(static_cast<int>(in_bounds))
      : "memory");
}

// Likewise, through L1.
__device__ __forceinline__ void copy16_cached_or_zero(void *shared, const void *global,
                                                      bool in_bounds) {
  asm volatile(
      "{ .reg .pred zero; setp.eq.b32 zero, %2, 0;"
      "  cp.async.ca.shared.global [%0], [%1], 16, zero; }" ::"r"(shared_address(shared)),
      "l"(global), "r"(static_cast<int>(in_bounds))
      : "memory");
}

// Likewise, for four aligned bytes.
__device__ __forceinline__ void copy4_async_or_zero(void *shared, const void *global,
                                                    bool in_bounds) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(shared)),
               "l"(global), "r"(in_bounds ? 4 : 0)
               : "memory");
}

// Shares a copy of contiguous 16-byte pieces among some threads.
__device__ __forceinline__ void copy_async(uint8_t *shared, const void *global, int bytes,
                                           int thread, int threads) {
#pragma unroll 1
  for (int at = 16 * thread; at < bytes; at += 16 * threads) {
    copy16_async(shared + at, static_cast<const uint8_t *>(global) + at);
  }
}

// Closes this thread's current group of copies, even an empty one.
__device__ __forceinline__ void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all but this thread's latest kPending groups. Other threads see them after a barrier.
template <int kPending>
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Waits for all of this thread's copies, whether or not they are in a group.
__device__ __forceinline__ void wait_for_all_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}

}  // namespace qk::cuda
