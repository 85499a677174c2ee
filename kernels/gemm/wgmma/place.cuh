// A CTA's part in the work, on which its producers and consumers must agree.
#pragma once

#include "kernels/gemm/wgmma/launch.h"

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

}  // namespace qk::cuda::wgmma
