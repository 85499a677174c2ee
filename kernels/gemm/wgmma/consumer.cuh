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
  using Sums = float[4 * Config::kPatches];
  static constexpr float kUnit = ScaledDecoder<Config, kEveryStep>::kLastUnit;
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
    Sums sums;
    Task task;
    float2 factors;
#pragma unroll 1
    for (unsigned index = blockIdx.x;;) {
      task = args_.schedule.task(index);
      factors = multiply(sums, task);
      wait_for_previous_kernel();  // long over, since x has arrived
      if (args_.tiling.splits_k()) {
        break;
      }
      if (warp_ < task.bands * kBandStrips) {
        write(sums, factors, task);
      }
      index += gridDim.x;
      if (index >= args_.schedule.tasks()) {
        return;
      }
    }
    finish_split(sums, factors, task);
  }

 private:
  // Returns the factors of the lane's two rows.
  __device__ float2 multiply(Sums &sums, const Task &task) {
    const TileRange range(args_.product.layout);
    const int tiles =
        (range.end - range.begin + args_.tiling.k_slices - 1 - slice_) >> args_.slice_shift;
#pragma unroll
    for (float &sum : sums) {
      sum = 0;
    }
    if (warp_ >= task.bands * kBandStrips) {
      skip(tiles);
      return {};
    }
    ScaledDecoder<Config, kEveryStep> decoder(args_.product.payload, places_,
                                              task.first_band * kBandStrips + warp_, lane_);
    Barrier x_in_use{};
    int tile = 0;
#pragma unroll 1
    do {
      add_tile(sums, decoder, x_in_use, tile == 0);
    } while (++tile < tiles);
    wgmma_wait<0>();
    pin_registers(sums);
    release_x(x_in_use);
    return decoder.last_factors();
  }

  __device__ void add_tile(Sums &sums, ScaledDecoder<Config, kEveryStep> &decoder,
                           Barrier &x_in_use, bool first_tile) {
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

      wgmma_fence();
#pragma unroll
      for (int step = first; step < first + kBurstSteps; ++step) {
        const int bytes = step % kStageSteps / kPanelSteps * Config::kXRows * kPanelRowBytes +
                          step % kPanelSteps * kStepColumns * 2;
        wgmma_multiply_add<Half>(sums, burst[step - first], panels + bytes / 16);
      }
      wgmma_commit();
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

  // A warpgroup with no band in this task still takes its turn at every stage.
  __device__ void skip(int tiles) {
#pragma unroll 1
    for (int tile = 0; tile < tiles; ++tile) {
      weights_.wait_until_full();
      weights_.empty().arrive();
      weights_.advance(args_.tiling.k_slices);
      for (int step = 0; step < kTileSteps; step += kStageSteps) {
        x_.wait_until_full();
        release_x(x_.empty());
        x_.advance(args_.tiling.k_slices);
      }
    }
  }

  __device__ void release_x(Barrier empty) const {
    if (is_paired<Config>(args_)) {
      empty.arrive_in_pair(lane_);
    } else {
      empty.arrive();
    }
  }

  __device__ void write(const Sums &sums, float2 factors, const Task &task) const {
    const LaneOutput<Half> output(args_.product, task.first_band * kBandStrips + warp_,
                                  task.first_x_row, task.x_rows, lane_);
    if (args_.product.output == Output::kPairs) {
      write_plain<Output::kPairs>(output, sums, factors);
      return;
    }
    if (args_.product.output == Output::kHalves) {
      write_plain<Output::kHalves>(output, sums, factors);
      return;
    }
    // The general case is too long to repeat for each patch, so these go through local memory.
    float4 patches[Config::kPatches];
#pragma unroll
    for (int patch = 0; patch < Config::kPatches; ++patch) {
      patches[patch] = scaled_patch(&sums[4 * patch], factors, kUnit);
    }
#pragma unroll 1
    for (int patch = 0; patch < Config::kPatches; ++patch) {
      output.write(patch, patches[patch]);
    }
  }

  template <Output kOutput>
  static __device__ void write_plain(const LaneOutput<Half> &output, const Sums &sums,
                                     float2 factors) {
#pragma unroll
    for (int patch = 0; patch < Config::kPatches; ++patch) {
      output.template write_plain<kOutput>(patch, scaled_patch(&sums[4 * patch], factors, kUnit));
    }
  }

  __device__ void finish_split(const Sums &sums, float2 factors, const Task &task) const {
    const SplitK<Config> split{reinterpret_cast<float4 *>(Config::shared_memory()),
                               task.bands * kBandStrips, args_.slice_shift,
                               args_.slice_warps << args_.slice_shift};
    sync_threads(split.warps * kWarpSize);  // nobody reads the rings any more
    if (warp_ < split.strips) {
#pragma unroll
      for (int patch = 0; patch < Config::kPatches; ++patch) {
        split.patch(slice_, warp_, patch)[lane_] = scaled_patch(&sums[4 * patch], factors, kUnit);
      }
    }
    split.finish(args_.product, task.first_band * kBandStrips, task.first_x_row, task.x_rows,
                 slice_ * args_.slice_warps + warp_, lane_);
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
