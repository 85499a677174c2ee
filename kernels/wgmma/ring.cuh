// A ring of slots in shared memory that one producer thread fills and the consumer warps empty.
// Each thread has its own copy of this, as its position in the ring.
#pragma once

#include "kernels/ptx/bulk.cuh"
#include "kernels/wgmma/launch.h"

namespace qk::cuda::wgmma {

class Ring {
 public:
  static constexpr int kSlotBarrierBytes = 2 * Barrier::kBytes;

  // Addresses are in shared memory.
  __device__ Ring(uint32_t memory, uint32_t barriers, int slots, int slot_bytes)
      : first_slot_(memory),
        first_barriers_(barriers),
        last_barriers_(barriers + (slots - 1) * kSlotBarrierBytes),
        slot_bytes_(slot_bytes) {}

  // Every `teams`-th slot, from number `team` on.
  [[nodiscard]] __device__ Ring share(int team, int teams) const {
    Ring part = *this;
    part.slot_ = part.first_slot_ = first_slot_ + team * slot_bytes_;
    part.barriers_ = part.first_barriers_ = first_barriers_ + team * kSlotBarrierBytes;
    part.last_barriers_ -= (teams - 1 - team) * kSlotBarrierBytes;
    part.slot_bytes_ *= teams;
    part.barrier_bytes_ *= teams;
    return part;
  }

  // By one warp.
  __device__ void init(int lane, int consumer_warps) const {
    const uint32_t barriers = first_barriers_ + lane * kSlotBarrierBytes;
    if (barriers <= last_barriers_) {
      Barrier{barriers}.init(1);
      Barrier{barriers + Barrier::kBytes}.init(consumer_warps);
    }
    fence_async_proxy();
  }

  [[nodiscard]] __device__ uint32_t slot() const { return slot_; }
  [[nodiscard]] __device__ Barrier full() const { return {barriers_}; }
  // Each consumer warp arrives at this once, when it has finished with the slot.
  [[nodiscard]] __device__ Barrier empty() const { return {barriers_ + Barrier::kBytes}; }

  __device__ void advance() {
    const bool wraps = barriers_ == last_barriers_;
    slot_ = wraps ? first_slot_ : slot_ + slot_bytes_;
    barriers_ = wraps ? first_barriers_ : barriers_ + barrier_bytes_;
    lap_parity_ ^= wraps ? 1 : 0;
  }

  // The producer waits until the slot is empty, and then starts copies that complete on full().
  __device__ void start_filling(int bytes) const {
    empty().wait(lap_parity_ ^ 1);
    full().arrive_expecting(bytes);
  }

  __device__ void wait_until_full() const { full().wait(lap_parity_); }

 private:
  uint32_t first_slot_;
  uint32_t first_barriers_;
  uint32_t last_barriers_;
  uint32_t slot_bytes_;
  uint32_t barrier_bytes_ = kSlotBarrierBytes;
  uint32_t slot_ = first_slot_;
  uint32_t barriers_ = first_barriers_;
  uint32_t lap_parity_ = 0;
};

__device__ __forceinline__ void release(Barrier empty, int lane) {
  __syncwarp();
  if (lane == 0) {
    empty.arrive();
  }
}

}  // namespace qk::cuda::wgmma
