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

// What a consumer warp has of each task: some patches of each of some strips.
template <typename Config>
struct Share {
  static constexpr int kStrips = Config::kXHasGroups ? kSwappedBands * kBandStrips : 1;
  static constexpr int kRows =
      Config::kXHasGroups ? swapped_warpgroup_rows(Config::kXRows) / kBandStrips : Config::kXRows;
  static constexpr int kPatches = kRows / kPatchXRows;

  int warp;  // in its k-slice

  [[nodiscard]] __device__ int first_strip() const { return kStrips == 1 ? warp : 0; }
  [[nodiscard]] __device__ int first_row() const { return kStrips == 1 ? 0 : warp * kRows; }
  [[nodiscard]] __device__ int warpgroup_row() const {
    return Share{warp - warp % kBandStrips}.first_row();
  }

  // This is the same in all warps of a warpgroup.
  [[nodiscard]] __device__ bool is_in(const Task &task) const {
    return kStrips == 1 ? warp < task.strips : warpgroup_row() < task.x_rows;
  }
};

template <typename Config>
__device__ __forceinline__ bool is_paired(const Args &args) {
  return can_pair(Config::kXRows) && args.tiling.paired;
}

// The scales of byte x that go with the ring's stage.
template <typename Config>
__device__ __forceinline__ float *x_scales_of(const Args &args, const Ring &x) {
  return reinterpret_cast<float *>(shared_pointer(x.stage_of(
      args.memory.x_scales_at, stage_x_scale_bytes(Config::kXRows, Config::kXHasGroups))));
}

// Without groups, a row's place among those, such that a lane's four of two patches lie together.
__device__ __forceinline__ int x_scale_at(int row) {
  return row / 16 * 16 + row % 8 / 2 * 4 + row % 16 / 8 * 2 + row % 2;
}

}  // namespace qk::cuda::wgmma
