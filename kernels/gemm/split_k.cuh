// Adds up the accumulators of a task whose k was split: among the k-slices of a CTA, and among the
// CTAs of a cluster (along blockIdx.y). They meet in shared memory and are added in a fixed order,
// so there is no workspace, there are no atomics, and every run gives the same bits.
#pragma once

#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/scheduler.h"
#include "kernels/ptx/grid.cuh"

namespace qk::cuda {

// Shared memory holds float4[k-slices][strips][kPatches][32 lanes].
template <typename Config>
struct SplitK {
  float4 *memory;
  int strips;
  int slice_shift;  // there are 2^slice_shift k-slices
  int warps;        // the first of the CTA; all of them call finish()

  [[nodiscard]] __device__ float4 *patch(int slice, int strip, int index) const {
    return memory + ((slice * strips + strip) * Config::kPatches + index) * kWarpSize;
  }

  // After each warp has stored its patches. The cluster's warps share the writing of y.
  __device__ void finish(const Epilogue &epilogue, const Task &task, int warp, int lane) const {
    constexpr int kTogether =
        Config::kPatches > 2 && Config::kPatches % 2 == 0 ? 2 : 1;  // for more loads in flight
    const int ctas = static_cast<int>(gridDim.y);
    // The first output is set up while the cluster's barrier completes.
    bool has_waited = ctas == 1;
    ctas == 1 ? sync_threads(warps * kWarpSize) : cluster_arrive();
    const auto wait = [&] {
      if (!has_waited) {
        cluster_wait();
        has_waited = true;
      }
    };
#pragma unroll 1
    for (int item = (warp * ctas + blockIdx.y) * kTogether; item < strips * Config::kPatches;
         item += warps * ctas * kTogether) {
      const int strip = item / Config::kPatches;
      const int index = item % Config::kPatches;
      if (index * kPatchXRows >= task.x_rows) {
        continue;
      }
      LaneOutput<typename Config::Half> output(epilogue, task, strip, index * kPatchXRows, lane);
      output.template write_summed<kTogether>([&](float4(&totals)[kTogether]) {
        wait();
#pragma unroll 4
        for (int slice = 0; slice < ctas << slice_shift; ++slice) {
          const float4 *part = patch(slice & ((1 << slice_shift) - 1), strip, index) + lane;
#pragma unroll
          for (int i = 0; i < kTogether; ++i) {
            totals[i] = plus(totals[i], load_from_cta(part + i * kWarpSize, slice >> slice_shift));
          }
        }
      });
    }
    if (ctas > 1) {
      __syncwarp();
      wait();
      cluster_rendezvous();
    }
  }
};

}  // namespace qk::cuda
