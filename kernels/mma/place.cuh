#pragma once

#include "kernels/mma/launch.h"

namespace qk::cuda::mma {

// A thread's part in the work.
struct Place {
  int lane = static_cast<int>(threadIdx.x);
  int warp = static_cast<int>(threadIdx.y);  // in its team
  int team = static_cast<int>(threadIdx.z);
  int first_strip;
  int first_tile;
  int64_t first_x_row;
  int x_rows;
  // Byte offsets within a stage.
  int x_at;
  int codes_at;

  // A warp past the edge of W repeats the last strips. Its sums are never written, and no loop
  // needs a case for it.
  __device__ explicit Place(const Args &args)
      : first_strip(min(static_cast<int>(blockIdx.x) * args.tiling.team_warps + warp,
                        args.product.layout.bands * (kBandStrips / kWarpStrips) - 1) *
                    kWarpStrips),
        first_tile(static_cast<int>(blockIdx.y) * args.tiling.teams + team),
        first_x_row(int64_t{blockIdx.z} * args.tiling.x_rows),
        x_rows(min(static_cast<int>(args.product.x.rows - first_x_row), args.memory.x_rows)),
        x_at(team * args.memory.team_bytes),
        codes_at(x_at + args.memory.x_rows * Memory::kXRowBytes + warp * args.memory.warp_bytes) {}
};

}  // namespace qk::cuda::mma
