// The warps that empty the rings, multiply and write y.
#pragma once

#include "kernels/gemm/split_k.cuh"
#include "kernels/gemm/wgmma/operands.cuh"

namespace qk::cuda::wgmma {

// One warp of a consumer warpgroup. The mainloop leaves the finished sums of its share in the
// accumulators, strip by strip.
template <typename Config, typename Mainloop>
class Consumer {
  static constexpr int kStrips = Share<Config>::kStrips;
  static constexpr int kPatches = Share<Config>::kPatches;
  using Accumulators = float[4 * kStrips * kPatches];

 public:
  __device__ Consumer(const Args &args, uint32_t shared, int warp)
      : args_(args),
        slice_(warp / kBandStrips & (args.tiling.k_slices - 1)),
        share_{(warp / kBandStrips >> args.slice_shift) * kBandStrips + warp % kBandStrips},
        operands_(args, shared, slice_, share_.warp) {}

  __device__ void run() {
#pragma unroll 1
    for (const Task task : args_.scheduler) {
      Accumulators accumulators = {};
      multiply(accumulators, task);
      const auto patch_at = [&](int patch) {
        const float *first = &accumulators[4 * patch];
        return float4{first[0], first[1], first[2], first[3]};
      };
      wait_for_previous_kernel();  // long over, since x has arrived
      if (args_.tiling.splits_k()) {
        finish_split(task, patch_at);
        return;
      }
      write(task, patch_at);
    }
  }

 private:
  __device__ void multiply(Accumulators &accumulators, const Task &task) {
    const TileRange range(args_.product.layout);
    const int tiles =
        (range.end - range.begin + args_.tiling.k_slices - 1 - slice_) >> args_.slice_shift;
    if (!share_.is_in(task)) {
      operands_.skip(tiles);
    } else {
      Mainloop(operands_, task, share_).run(accumulators, tiles);
    }
  }

  // Every warp takes its turn at each panel of an addend, which is for one band.
  template <typename PatchAt>
  __device__ void write(const Task &task, PatchAt patch_at) {
    constexpr int kPanelStrips = kStrips < kBandStrips ? kStrips : kBandStrips;
    const int first_band = share_.first_strip() / kBandStrips;
    const bool has_addend = args_.addend_panels != 0;
    uint32_t panel = 0;
    if (has_addend) {
      operands_.skip_x(first_band);
      panel = operands_.wait_for_x();
    }
    int panels_left = args_.addend_panels - first_band;
    if (share_.is_in(task)) {
      LaneOutput<typename Config::Half> output(args_.product.epilogue, task, share_.first_strip(),
                                               share_.first_row(), lane_);
      if (!has_addend) {
        return output.template write_all<kPatches, kStrips>(patch_at);
      }
#pragma unroll
      for (int strip = 0; strip < kStrips; strip += kPanelStrips) {
        if (strip > 0) {
          if (strip >= task.strips) {
            break;
          }
          output.next_strip();
          operands_.skip_x(1);
          --panels_left;
          panel = operands_.wait_for_x();
        }
        output.template write_all<kPatches, kPanelStrips>(
            [&](int patch) { return patch_at(strip * kPatches + patch); },
            shared_pointer(panel + share_.first_row() * kPanelRowBytes));
      }
    }
    if (has_addend) {
      operands_.skip_x(panels_left);
    }
  }

  template <typename PatchAt>
  __device__ void finish_split(const Task &task, PatchAt patch_at) const {
    const SplitK<Config> split{reinterpret_cast<float4 *>(Config::shared_memory()), task.strips,
                               args_.slice_shift, args_.slice_warps << args_.slice_shift};
    sync_threads(split.warps * kWarpSize);  // nobody reads the rings any more
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      if (share_.first_strip() + strip < task.strips) {
#pragma unroll
        for (int patch = 0; patch < kPatches; ++patch) {
          split.patch(slice_, share_.first_strip() + strip,
                      share_.first_row() / kPatchXRows + patch)[lane_] =
              patch_at(strip * kPatches + patch);
        }
      }
    }
    split.finish(args_.product.epilogue, task, slice_ * args_.slice_warps + share_.warp, lane_);
  }

  const Args &args_;
  int slice_;
  Share<Config> share_;
  int lane_ = static_cast<int>(threadIdx.x % kWarpSize);
  Operands<Config> operands_;
};

}  // namespace qk::cuda::wgmma
