// A ring of stages in shared memory that producer warps fill and the consumer warps empty.
// Each thread has its own copy of this, as its position in the ring.
#pragma once

#include "kernels/gemm/wgmma/launch.h"
#include "kernels/ptx/tma.cuh"

namespace qk::cuda::wgmma {

class Ring {
 public:
  // `shared` is the address of the CTA's shared memory.
  __device__ Ring(uint32_t shared, const RingShape &shape, int first_stage = 0)
      : shared_(shared), shape_(shape), index_(first_stage) {}

  // By one warp. A stage is empty after this many arrivals.
  __device__ void init(int lane, int releases) const {
    if (lane < shape_.stages) {
      const Ring at_lane(shared_, shape_, lane);
      at_lane.full().init(1);
      at_lane.empty().init(releases);
    }
    fence_async_proxy();
  }

  [[nodiscard]] __device__ uint32_t stage() const {
    return stage_of(shape_.stages_at, shape_.stage_bytes);
  }
  // The same stage of another array, which has one for each of the ring's.
  [[nodiscard]] __device__ uint32_t stage_of(int array_at, int stage_bytes) const {
    return shared_ + array_at + index_ * stage_bytes;
  }
  [[nodiscard]] __device__ Barrier full() const {
    return {shared_ + shape_.barriers_at + index_ * RingShape::kStageBarrierBytes};
  }
  // The stage's k-slice arrives here when it has finished with it. Every thread does: that costs no
  // more than one for each warp, and racecheck can follow it.
  [[nodiscard]] __device__ Barrier empty() const { return {full().address + Barrier::kBytes}; }

  // `steps` divides the number of stages.
  __device__ void advance(int steps = 1) {
    index_ += steps;
    if (index_ >= shape_.stages) {
      index_ -= shape_.stages;
      lap_parity_ ^= 1;
    }
  }

  // The producer waits until the stage is empty, and then starts copies that complete on full().
  __device__ void wait_until_empty() const { empty().wait(lap_parity_ ^ 1); }
  __device__ void wait_until_full() const { full().wait(lap_parity_); }

 private:
  uint32_t shared_;
  const RingShape &shape_;
  int index_;
  uint32_t lap_parity_ = 0;
};

}  // namespace qk::cuda::wgmma
