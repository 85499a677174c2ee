// The warps that empty the rings, multiply and write y.
#pragma once

#include "kernels/gemm/split_k.cuh"
#include "kernels/gemm/wgmma/operands.cuh"

namespace qk::cuda::wgmma {

// One warp of a consumer warpgroup: it has one strip of each task. The mainloop leaves that
// strip's finished sums in the accumulators.
template <typename Config, typename Mainloop>
class Consumer {
  using Accumulators = float[4 * Config::kPatches];

 public:
  __device__ Consumer(const Args &args, uint32_t shared, int warp)
      : args_(args),
        slice_(warp / kBandStrips & (args.tiling.k_slices - 1)),
        warp_((warp / kBandStrips >> args.slice_shift) * kBandStrips + warp % kBandStrips),
        operands_(args, shared, slice_, warp_) {}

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
    if (warp_ >= task.strips) {
      operands_.skip(tiles);
    } else {
      Mainloop(operands_, task, task.first_strip + warp_).run(accumulators, tiles);
    }
  }

  // Every warp takes its turn at each panel of an addend.
  template <typename PatchAt>
  __device__ void write(const Task &task, PatchAt patch_at) {
    const int band = warp_ / kBandStrips;
    const bool has_addend = args_.addend_panels != 0;
    uint32_t panel = 0;
    if (has_addend) {
      operands_.skip_x(band);
      panel = operands_.wait_for_x();
    }
    if (warp_ < task.strips) {
      LaneOutput<typename Config::Half> output(args_.product.epilogue, task, warp_, 0, lane_);
      has_addend ? output.template write_all<Config::kPatches>(patch_at, shared_pointer(panel))
                 : output.template write_all<Config::kPatches>(patch_at);
    }
    if (has_addend) {
      operands_.skip_x(args_.addend_panels - band);
    }
  }

  template <typename PatchAt>
  __device__ void finish_split(const Task &task, PatchAt patch_at) const {
    const SplitK<Config> split{reinterpret_cast<float4 *>(Config::shared_memory()), task.strips,
                               args_.slice_shift, args_.slice_warps << args_.slice_shift};
    sync_threads(split.warps * kWarpSize);  // nobody reads the rings any more
    if (warp_ < task.strips) {
#pragma unroll
      for (int patch = 0; patch < Config::kPatches; ++patch) {
        split.patch(slice_, warp_, patch)[lane_] = patch_at(patch);
      }
    }
    split.finish(args_.product.epilogue, task, slice_ * args_.slice_warps + warp_, lane_);
  }

  const Args &args_;
  int slice_;
  int warp_;  // in its k-slice
  int lane_ = static_cast<int>(threadIdx.x % kWarpSize);
  Operands<Config> operands_;
};

}  // namespace qk::cuda::wgmma
