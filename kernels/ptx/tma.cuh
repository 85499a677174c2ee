// TMA of sm_90, and the barriers in shared memory on which its copies complete.
#pragma once

#include <cstdint>

#include "kernels/ptx/copy.cuh"

namespace qk::cuda {

// A phase ends when the expected arrivals, and any expected bytes, have come. Then the next begins.
struct Barrier {
  static constexpr int kBytes = 8;
  uint32_t address;  // in shared memory

  // By one thread, which then calls fence_async_proxy() and meets the others at a CTA barrier.
  __device__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }

  __device__ void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  // One arrival for the whole warp, at this barrier in the other CTA of a cluster of two. After a
  // branch on the lane, the compiler might not see that the warp is whole again.
  __device__ void arrive_in_other_cta() const {
    __syncwarp();
    asm volatile(
        "{ .reg .b32 remote; .reg .pred one; elect.sync _|one, 0xffffffff;"
        "  mapa.shared::cluster.u32 remote, %0, %1;"
        "  @one mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(address),
        "r"(~blockIdx.x & 1)
        : "memory");
  }

  __device__ void expect(int bytes) const {
    asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  __device__ void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  // Keeps the phase from ending until this thread's cp.async copies so far are complete.
  __device__ void await_copies() const {
    asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }

  // Waits for the end of the phase with this parity. A new barrier counts as past an odd one.
  __device__ void wait(uint32_t parity) const {
    asm volatile(
        "{ .reg .pred done;"
        "  again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
        "  @!done bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

// By a whole warp. True in one lane.
__device__ __forceinline__ bool is_elected() {
  uint32_t elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }"
               : "=r"(elected));
  return elected != 0;
}

// Makes this thread's ordinary writes to shared memory visible to wgmma and TMA.
__device__ __forceinline__ void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Data that is read once should leave L2 before data that will be read again.
__device__ __forceinline__ uint64_t l2_policy(bool read_once) {
  uint64_t policy;
  if (read_once) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
  }
  return policy;
}

// Starts a copy of contiguous bytes. Addresses and size are multiples of 16.
__device__ __forceinline__ void copy_bulk(uint32_t shared, const void *global, int bytes,
                                          Barrier barrier, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1], %2, [%3], %4;" ::"r"(shared),
      "l"(global), "r"(bytes), "r"(barrier.address), "l"(policy)
      : "memory");
}

// Starts a copy of the box of a tensor map that begins at (row, column). What lies outside the
// matrix arrives as zeros, and counts as bytes like the rest.
__device__ __forceinline__ void copy_box(uint32_t shared, const void *map, int row, int column,
                                         Barrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(shared),
      "l"(map), "r"(column), "r"(row), "r"(barrier.address)
      : "memory");
}

// The same, to this address and barrier in both CTAs of a cluster of two.
__device__ __forceinline__ void copy_box_to_pair(uint32_t shared, const void *map, int row,
                                                 int column, Barrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared),
      "l"(map), "r"(column), "r"(row), "r"(barrier.address), "h"(uint16_t{0b11})
      : "memory");
}

__device__ __forceinline__ void prefetch_tensor_map(const void *map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

}  // namespace qk::cuda
