// The warps that empty the rings, multiply and write y.
#pragma once

#include "kernels/formats/scaled_decoder.cuh"
#include "kernels/gemm/split_k.cuh"
#include "kernels/gemm/wgmma/place.cuh"
#include "kernels/gemm/wgmma/ring.cuh"
#include "kernels/ptx/wgmma.cuh"

namespace qk::cuda::wgmma {

// One warp of a consumer warpgroup: it has one strip of each task.
template <typename Config, bool kEveryStep>
class Consumer {
  using Half = typename Config::Half;
  using StripDecoder = ScaledDecoder<Config, kEveryStep>;
  using Accumulators = float[4 * Config::kPatches];
  static constexpr int kStageSteps = stage_panels(Config::kXRows) * kPanelSteps;
  // Steps that are decoded and started together. Two such bursts are in registers at a time.
  static constexpr int kBurstSteps = kStageSteps / 2;

 public:
  __device__ Consumer(const Args &args, uint32_t shared, int warp)
      : args_(args),
        slice_(warp / kBandStrips & (args.tiling.k_slices - 1)),
        warp_((warp / kBandStrips >> args.slice_shift) * kBandStrips + warp % kBandStrips),
        weights_(shared, args.memory.weights, slice_),
        x_(shared, args.memory.x, slice_) {
    const TileLayout &layout = args.product.layout;
    const int slab_at = warp_ / kBandStrips * layout.shared_slab_bytes;
    const int strip = warp_ % kBandStrips;
    codes_at_ = kept(slab_at + strip * Config::kTileBytes + lane_ * lane_stride(Config::kBits));
    record_at_ = kept(slab_at + kBandStrips * Config::kTileBytes + strip * layout.record_bytes);
  }

  __device__ void run() {
#pragma unroll 1
    for (const Task task : args_.scheduler) {
      Accumulators accumulators = {};
      const float2 factors = multiply(accumulators, task);
      const auto patch_at = [&](int patch) {
        return scaled_patch(&accumulators[4 * patch], factors, StripDecoder::kLastUnit);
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
  // Returns the factors of the lane's two rows.
  __device__ float2 multiply(Accumulators &accumulators, const Task &task) {
    const TileRange range(args_.product.layout);
    const int tiles =
        (range.end - range.begin + args_.tiling.k_slices - 1 - slice_) >> args_.slice_shift;
    if (warp_ >= task.strips) {
      skip(tiles);
      return {};
    }
    StripDecoder decoder(task.payload, places_, task.first_strip + warp_, lane_);
    Barrier x_in_use{};
    const auto x_rows = static_cast<int>(uniform(task.x_rows));
    int tile = 0;
#pragma unroll 1
    do {
      add_tile(accumulators, decoder, x_in_use, tile == 0, x_rows);
    } while (++tile < tiles);
    wgmma_wait<0>();
    pin_registers(accumulators);
    release_x(x_in_use);
    return decoder.last_factors();
  }

  __device__ void add_tile(Accumulators &accumulators, StripDecoder &decoder, Barrier &x_in_use,
                           bool first_tile, int x_rows) {
    weights_.wait_until_full();
    LaneCodes<Config::kBits> codes;
    codes.load(shared_pointer(weights_.stage() + codes_at_));
    const LaneRecord<typename Config::Format> record(places_,
                                                     shared_pointer(weights_.stage() + record_at_));

    uint64_t panels = 0;
#pragma unroll
    for (int first = 0; first < kTileSteps; first += kBurstSteps) {
      Fragment burst[kBurstSteps];
#pragma unroll
      for (int step = first; step < first + kBurstSteps; ++step) {
        burst[step - first] = decoder.decode(record, codes, step);
      }
      const bool new_stage = first % kStageSteps == 0;
      if (new_stage) {
        x_.wait_until_full();
        panels = describe_panel(x_.stage());
      }

      start<Config::kXRows>(accumulators, burst, panels, first, x_rows);
      if (first + kBurstSteps == kTileSteps) {
        weights_.empty().arrive();
        weights_.advance(args_.tiling.k_slices);
      }
      wgmma_wait<1>();

      // The burst before this one is complete, and with it the stage before this one.
      if (new_stage) {
        if (first > 0 || !first_tile) {
          release_x(x_in_use);
        }
        x_in_use = x_.empty();
        x_.advance(args_.tiling.k_slices);
      }
    }
  }

  // With the narrowest instruction that covers the task's rows.
  template <int kWidth>
  static __device__ void start(Accumulators &accumulators, const Fragment (&burst)[kBurstSteps],
                               uint64_t panels, int first, int x_rows) {
    if constexpr (kWidth > least_width(Config::kXRows)) {
      if (x_rows <= kWidth - kWidthStep) {
        return start<kWidth - kWidthStep>(accumulators, burst, panels, first, x_rows);
      }
    }
    wgmma_fence();
#pragma unroll
    for (int step = first; step < first + kBurstSteps; ++step) {
      const int bytes = step % kStageSteps / kPanelSteps * Config::kXRows * kPanelRowBytes +
                        step % kPanelSteps * kStepColumns * 2;
      wgmma_multiply_add<Half, kWidth>(accumulators, burst[step - first], panels + bytes / 16);
    }
    wgmma_commit();
  }

  // A warpgroup with no band in this task still takes its turn at every stage.
  __device__ void skip(int tiles) {
#pragma unroll 1
    for (int tile = 0; tile < tiles; ++tile) {
      weights_.wait_until_full();
      weights_.empty().arrive();
      weights_.advance(args_.tiling.k_slices);
      skip_x(kTileSteps / kStageSteps);
    }
  }

  __device__ void skip_x(int stages) {
#pragma unroll 1
    for (int stage = 0; stage < stages; ++stage) {
      x_.wait_until_full();
      release_x(x_.empty());
      x_.advance(args_.tiling.k_slices);
    }
  }

  __device__ void release_x(Barrier empty) const {
    if (is_paired<Config>(args_)) {
      empty.arrive_in_pair(lane_);
    } else {
      empty.arrive();
    }
  }

  // Every warp takes its turn at each panel of an addend.
  template <typename PatchAt>
  __device__ void write(const Task &task, PatchAt patch_at) {
    const int band = warp_ / kBandStrips;
    const bool has_addend = args_.addend_panels != 0;
    if (has_addend) {
      skip_x(band);
      x_.wait_until_full();
    }
    if (warp_ < task.strips) {
      LaneOutput<Half> output(args_.product.epilogue, task, warp_, 0, lane_);
      has_addend ? output.template write_all<Config::kPatches>(patch_at, shared_pointer(x_.stage()))
                 : output.template write_all<Config::kPatches>(patch_at);
    }
    if (has_addend) {
      skip_x(args_.addend_panels - band);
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
  LanePlaces places_{args_.product.layout, lane_ / 4};
  Ring weights_;
  Ring x_;
  // Within a stage of weights.
  uint32_t codes_at_;
  uint32_t record_at_;
};

}  // namespace qk::cuda::wgmma
