// Where the spans of a tile start. start() sets a decoder's zero points for the span that starts at
// a step, and returns its scales.
#pragma once

#include "kernels/formats/record.cuh"

namespace qk::cuda::mma {

struct AnySpans {
  int shift;  // as in TileLayout

  [[nodiscard]] __device__ bool start_at(int step) const {
    return step % kTileSteps == 0 || of(step) != of(step - 1);
  }
  [[nodiscard]] __device__ int of(int step) const { return step >> shift; }

  template <typename Decoder, typename Format>
  __device__ float2 start(Decoder &decoder, const LaneRecord<Format> &record, int step) const {
    record.set_zeros(decoder, of(step));
    return record.scales(of(step));
  }

  template <typename Format>
  __device__ float2 offsets(const LaneRecord<Format> &record, int step) const {
    return record.offsets(of(step));
  }
};

// Spans of a known length, with 16-bit scales if they are short. Branches between a tile's steps
// keep the compiler from overlapping them, so the usual lengths get code of their own.
template <int kSteps, bool kHasZeros = false>
struct KnownSpans {
  static __device__ bool start_at(int step) { return step % kSteps == 0; }
  static __device__ int of(int step) { return step / kSteps; }

  template <typename Decoder, typename Format>
  static __device__ float2 start(Decoder &decoder, const LaneRecord<Format> &record, int step) {
    if constexpr (kSteps == kTileSteps) {
      record.set_zeros(decoder, 0);
      return record.one_level_scales(0);
    } else {
      if constexpr (kHasZeros) {
        decoder.set_zeros(record.zeros(of(step)));
      }
      return record.narrow_scales(of(step));
    }
  }

  template <typename Format>
  static __device__ float2 offsets(const LaneRecord<Format> &record, int step) {
    return record.offsets(of(step));
  }
};

// Spans of at least kSteps, with any one level of scales and no zero points. The lanes of a quad
// have the same rows, so each reads the scales of one quarter of a tile, and they share them.
//
// With kBranches, odd steps ask whether they start a span. That keeps the compiler from overlapping
// the sums of many steps, for which 8-bit codes leave no registers.
template <int kSteps, bool kBranches = false>
struct QuadSpans {
  int shift;  // as in TileLayout
  float2 quarter[kQuarterSteps] = {};

  [[nodiscard]] __device__ bool start_at(int step) const {
    return step % kSteps == 0 && (!kBranches || step % 2 == 0 || shift == 0);
  }

  // For the spans of one strip, in order.
  template <typename Decoder, typename Format>
  __device__ float2 start(Decoder & /*decoder*/, const LaneRecord<Format> &record, int step) {
    if (step == 0) {
      const auto first = static_cast<int>(threadIdx.x % kQuarters * kQuarterSteps);
#pragma unroll
      for (int i = 0; i < kQuarterSteps; i += kSteps) {
        quarter[i] = record.one_level_scales((first + i) >> shift);
      }
    }
    const float2 own = quarter[step % kQuarterSteps];
    return {__shfl_sync(~0U, own.x, step / kQuarterSteps, kQuarters),
            __shfl_sync(~0U, own.y, step / kQuarterSteps, kQuarters)};
  }
};

// Two-level scales, whose zero point is 0 if they have offsets.
template <typename Format>
struct TwoLevelSpans : KnownSpans<Format::kTraits.two_level.span_columns / kStepColumns> {
  template <typename Decoder>
  static __device__ float2 start(Decoder &decoder, const LaneRecord<Format> &record, int step) {
    if constexpr (Format::kTraits.two_level.has_offsets) {
      decoder.set_zeros(0);
    }
    return record.two_level().scales(TwoLevelSpans::of(step));
  }

  static __device__ float2 offsets(const LaneRecord<Format> &record, int step) {
    return record.two_level().offsets(TwoLevelSpans::of(step));
  }
};

}  // namespace qk::cuda::mma
