// An E2M1 code times a one-byte scale has at most six bits, so bfloat16 holds it exactly. The
// decoder multiplies by a power of two anyway, and the scale can take its place. That spares
// NVFP4 a sum for every step.
#pragma once

#include "kernels/formats/scaled_decoder.cuh"

namespace qk::cuda::mma {

// The powers of two by which two rows' scales are multiplied: such that their largest weights lie
// at the decoder's headroom, as far as that goes. The rows' factors make up for them.
template <typename Decoder>
__device__ __forceinline__ float2 take_lifts(float2 gains, float2 &factors) {
  const auto take = [](float gain, float &factor) {
    const float wanted = fabsf(gain * factor) * (Decoder::kLift * 0x1p-14F);
    const auto lift =
        bit_cast<float>(bit_cast<uint32_t>(fminf(fmaxf(wanted, 0x1p-17F), 0x1p126F)) & 0x7f800000);
    factor *= Decoder::kLift * reciprocal_of_power(lift);
    return lift;
  };
  return {take(gains.x, factors.x), take(gains.y, factors.y)};
}

// A tile's, for spans of at least kSteps. Each lane of a quad reads those of one quarter.
template <typename Half, int kSteps>
class ByteScales {
 public:
  template <typename Format>
  __device__ void read(const LaneRecord<Format> &record, int span_shift, float2 lifts) {
    const auto first = static_cast<int>(threadIdx.x % kQuarters * kQuarterSteps);
#pragma unroll
    for (int i = 0; i < kQuarterSteps; i += kSteps) {
      const float2 scales = times(record.byte_scales((first + i) >> span_shift), lifts);
      quarter_[i] = narrow<Half>(scales.x, scales.y);
    }
  }

  // For the steps in order.
  __device__ Fragment scaled(Fragment placed, int step) {
    if (step % kSteps == 0) {
      span_ = __shfl_sync(~0U, quarter_[step % kQuarterSteps], step / kQuarterSteps, kQuarters);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      placed.pairs[i] = times<Half>(placed.pairs[i], of_row<Half>(span_, i % 2));
    }
    return placed;
  }

 private:
  Pair quarter_[kQuarterSteps];
  Pair span_;
};

}  // namespace qk::cuda::mma
