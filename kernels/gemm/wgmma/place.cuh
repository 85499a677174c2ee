// A CTA's part in the work, on which its producers and consumers must agree.
#pragma once

#include "kernels/gemm/wgmma/launch.h"
#include "kernels/gemm/wgmma/ring.cuh"

namespace qk::cuda::wgmma {

// The CTA's share of k.
struct TileRange {
  int begin;
  int end;

  __device__ explicit TileRange(const TileLayout &layout)
      : begin(static_cast<int>(layout.tiles * blockIdx.y / gridDim.y)),
        end(static_cast<int>(layout.tiles * (blockIdx.y + 1) / gridDim.y)) {}
};

template <typename Config>
__device__ __forceinline__ bool is_paired(const Args &args) {
  return can_pair(Config::kXRows) && args.tiling.paired;
}

// The scales of byte x that go with the ring's stage.
template <typename Config>
__device__ __forceinline__ float *x_scales_of(const Args &args, const Ring &x) {
  return reinterpret_cast<float *>(
      shared_pointer(x.stage_of(args.memory.x_scales_at, Config::kXRows * int{sizeof(float)})));
}

// A row's place among those, such that a lane's four of two patches lie together.
__device__ __forceinline__ int x_scale_at(int row) {
  return row / 16 * 16 + row % 8 / 2 * 4 + row % 16 / 8 * 2 + row % 2;
}

}  // namespace qk::cuda::wgmma
