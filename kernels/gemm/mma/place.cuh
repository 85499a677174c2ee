#pragma once

#include "kernels/formats/storage.cuh"
#include "kernels/gemm/mma/launch.h"
#include "kernels/gemm/mma/x_tile.cuh"
#include "kernels/ptx/copy.cuh"

namespace qk::cuda::mma {

// A thread's part in the work.
struct Place {
  int lane = static_cast<int>(threadIdx.x);
  int warp = static_cast<int>(threadIdx.y);  // in its k-slice
  int slice = static_cast<int>(threadIdx.z);
  Task task;
  int first_strip;
  int first_tile;
  // Byte offsets within a stage.
  int x_at;
  int codes_at;
  uint32_t lane_codes_at;

  // A warp past the edge of W repeats the last strips. Its accumulators are never written, and no
  // loop needs a case for it.
  __device__ Place(const Args &args, int bits, int x_row_bytes)
      : task(args.scheduler.own_task()),
        first_strip(task.first_strip + min(warp * kWarpStrips, task.strips - kWarpStrips)),
        first_tile(static_cast<int>(blockIdx.y) * args.tiling.k_slices + slice),
        x_at(slice * args.memory.slice_bytes),
        codes_at(x_at + args.memory.x_rows * x_row_bytes + warp * args.memory.warp_bytes),
        lane_codes_at(kept(codes_at + lane_at(bits, lane))) {}

  template <int kBits>
  __device__ void load_codes(LaneCodes<kBits> (&codes)[kWarpStrips], const uint8_t *stage) const {
#pragma unroll
    for (int strip = 0; strip < kWarpStrips; ++strip) {
      codes[strip].load(stage + lane_codes_at + strip * tile_bytes(kBits));
    }
  }

  [[nodiscard]] __device__ Stage operands(const uint8_t *stage, int bits, int tile) const {
    return {stage + x_at, stage + codes_at + kWarpStrips * tile_bytes(bits), tile};
  }
};

}  // namespace qk::cuda::mma
