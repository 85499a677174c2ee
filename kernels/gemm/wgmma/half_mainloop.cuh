// A warp's strip of one task, times 16-bit x. It decodes and scales the next steps while the tensor
// cores work on the last.
#pragma once

#include "kernels/formats/scaled_decoder.cuh"
#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/wgmma/operands.cuh"

namespace qk::cuda::wgmma {

template <typename Config, bool kEveryStep>
class HalfMainloop {
  using StripDecoder = ScaledDecoder<Config, kEveryStep>;
  using Accumulators = float[4 * Config::kPatches];
  static constexpr int kStageSteps = kTileSteps / tile_stages(Config::kXRows, false);
  // Steps that are decoded and started together. Two such bursts are in registers at a time.
  static constexpr int kBurstSteps = kStageSteps / 2;

 public:
  __device__ HalfMainloop(Operands<Config> &operands, const Task &task, Share<Config> share)
      : operands_(operands),
        decoder_(task.payload, operands.places(), task.first_strip + share.first_strip(),
                 operands.lane()),
        x_rows_(static_cast<int>(uniform(task.x_rows))) {}

  __device__ void run(Accumulators &accumulators, int tiles) {
    int tile = 0;
#pragma unroll 1
    do {
      add_tile(accumulators, tile);
    } while (++tile < tiles);
    wgmma_wait<0>();
    pin_registers(accumulators);
    operands_.release_x(x_in_use_);
#pragma unroll
    for (int first = 0; first < 4 * Config::kPatches; first += 4) {
      const float4 patch =
          scaled_patch(&accumulators[first], decoder_.last_factors(), StripDecoder::kLastUnit);
      memcpy(&accumulators[first], &patch, sizeof patch);
    }
  }

 private:
  __device__ void add_tile(Accumulators &accumulators, int tile) {
    operands_.wait_for_weights();
    const auto codes = operands_.codes();
    const auto record = operands_.record(tile);
    PanelDescriptor panels;
#pragma unroll
    for (int first = 0; first < kTileSteps; first += kBurstSteps) {
      Fragment burst[kBurstSteps];
#pragma unroll
      for (int step = first; step < first + kBurstSteps; ++step) {
        burst[step - first] = decoder_.decode(record, codes, step);
        pin_registers(burst[step - first].pairs);
      }
      const bool new_stage = first % kStageSteps == 0;
      if (new_stage) {
        panels = PanelDescriptor(operands_.wait_for_x());
      }

      start<Config::kXRows>(accumulators, burst, panels, first);
      if (first + kBurstSteps == kTileSteps) {
        operands_.release_weights();
      }
      wgmma_wait<1>();

      // The burst before this one is complete, and with it the stage before this one.
      if (new_stage) {
        if (first > 0 || tile != 0) {
          operands_.release_x(x_in_use_);
        }
        x_in_use_ = operands_.leave_x();
      }
    }
  }

  // With the narrowest instruction that covers the task's rows. A loop for each width would spare
  // the branch, but ptxas then runs out of registers and waits for every instruction.
  template <int kWidth>
  __device__ void start(Accumulators &accumulators, const Fragment (&burst)[kBurstSteps],
                        PanelDescriptor panels, int first) const {
    if constexpr (kWidth > least_width(Config::kXRows, false)) {
      if (x_rows_ <= kWidth - kWidthStep) {
        return start<kWidth - kWidthStep>(accumulators, burst, panels, first);
      }
    }
    wgmma_fence();
#pragma unroll
    for (int step = first; step < first + kBurstSteps; ++step) {
      const int bytes = step % kStageSteps / kPanelSteps * Config::kXRows * kPanelRowBytes +
                        step % kPanelSteps * kStepColumns * 2;
      wgmma_multiply_add<typename Config::Half, kWidth>(accumulators, burst[step - first],
                                                        panels + bytes);
    }
    wgmma_commit();
  }

  Operands<Config> &operands_;
  StripDecoder decoder_;
  int x_rows_;
  Barrier x_in_use_{};
};

}  // namespace qk::cuda::wgmma
