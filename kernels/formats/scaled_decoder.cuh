// Decodes to operands that include their scale and offset, for kernels that cannot scale the sums:
// with many rows of x there are no registers for a second set, and transposed, the scales vary
// along the sum.
//
// The zero point is subtracted first and exactly, so a weight is rounded only relative to its own
// size. Its row's gain keeps it within float16's range; the sums are divided by that at the end.
#pragma once

#include "kernels/formats/record.cuh"
#include "kernels/gemm/product.h"

namespace qk::cuda {

__device__ __forceinline__ float reciprocal_of_power(float power_of_two) {
  return bit_cast<float>(2 * bit_cast<uint32_t>(1.0F) - bit_cast<uint32_t>(power_of_two));
}

// One instruction. A subnormal counts as 0.
__device__ __forceinline__ float rough_reciprocal(float value) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

// From the gain in the table, which is for float16. bfloat16 has the range of float32, so its
// weights stay as they are unless they lie near an end of it: with a gain, large x would overflow.
template <typename Format, typename Half>
__device__ __forceinline__ float gain_for(float stored) {
  // A scale that takes the lift along fits only with weights below 16.
  constexpr float kLeast = LiftsWithScale<Format, Half> ? 0x1p11F : 0x1p-85F;
  return kIsFloat16<Half> ? stored
                          : stored * reciprocal_of_power(fminf(fmaxf(stored, kLeast), 0x1p100F));
}

// In both halves. The instruction that uses it does this for free.
template <typename Half>
__device__ __forceinline__ Pair of_row(Pair rows, int odd) {
  const auto halves = bit_cast<Half2<Half>>(rows);
  const Half half = odd == 0 ? halves.x : halves.y;
  return bit_cast<Pair>(Half2<Half>{half, half});
}

// Without kEveryStep, spans must be at least a quarter of a tile. That is a parameter because a
// branch between two steps would keep the compiler from overlapping them. With kSingleSteps, only
// one step of a tile is decoded, and any span will do.
template <typename Config, bool kEveryStep, bool kSingleSteps = false>
class ScaledDecoder {
  using Format = typename Config::Format;
  using Half = typename Config::Half;
  static constexpr bool kShifts =
      Config::kMode == ScaleMode::kGeneral && Format::kTraits.has_zero_point;
  // The errors of an uneven table times 128 mantissas do not average out. A second term dithers
  // them.
  static constexpr bool kSplitsScales = Config::kMode == ScaleMode::kGeneral &&
                                        !Format::kTraits.exact_in_16_bits && !kIsFloat16<Half>;
  static constexpr bool kLifts =
      LiftsWithScale<Format, Half> && Config::kMode != ScaleMode::kChannel;
  static constexpr TwoLevel kTwoLevel = Format::kTraits.two_level;
  static constexpr int kTwoLevelShift = kTwoLevel.span_columns > kStepColumns ? 1 : 0;
  static constexpr int kPrepared = kEveryStep ? kQuarterSteps : 1;

 public:
  // For any strips. Call set_rows() for each.
  __device__ explicit ScaledDecoder(const TileLayout &layout) : layout_(layout) {
    if constexpr (Format::kTraits.has_residual()) {
      const float factor = 1 / layout.residual_scale;
      residual_factors_[0] = narrow<Half>(factor, factor);
      const float rest = factor - widen(residual_factors_[0], kTypeOf<Half>).x;
      residual_factors_[1] = narrow<Half>(rest, rest);
    }
  }

  // For one strip. Reads the payload.
  __device__ ScaledDecoder(const uint8_t *payload, const LanePlaces &places, int strip, int lane)
      : ScaledDecoder(places.layout) {
    if constexpr (Config::kMode == ScaleMode::kChannel) {
      const LaneRecord<Format> record(places, payload + layout_.shared_record_at(strip));
      record.set_zeros(values_, 0);
      row_values_ = record.one_level_scales(0);
    } else {
      const int64_t row = int64_t{strip} * kStripRows + lane / 4 * 2;
      const float2 gains = row_gains(layout_, payload, row);
      set_rows({gain_for<Format, Half>(gains.x), gain_for<Format, Half>(gains.y)},
               row_factors<Format>(layout_, payload, row));
    }
  }

  __device__ void set_rows(float2 gains, float2 factors) {
    row_values_ = gains;
    multipliers_ = times(gains, factors);
  }

  // What the finished accumulators of the lane's two rows are to be multiplied by.
  static constexpr float kLastUnit = [] {
    if constexpr (Config::kMode == ScaleMode::kChannel) {
      return Decoder<Format, Half>::kUnit;
    } else {
      return 1.0F;
    }
  }();
  [[nodiscard]] __device__ float2 last_factors() const {
    if constexpr (Config::kMode == ScaleMode::kChannel) {
      return row_values_;
    } else {
      return {reciprocal_of_power(row_values_.x), reciprocal_of_power(row_values_.y)};
    }
  }

  // For the steps of a tile, in order.
  __device__ Fragment decode(const LaneRecord<Format> &record,
                             const LaneCodes<Config::kBits> &codes, int step) {
    if constexpr (Config::kMode == ScaleMode::kGeneral) {
      if (step == 0) {
        prepare(record, static_cast<int>(threadIdx.x % kQuarters * kQuarterSteps));
      }
      return decode_prepared(codes, step, step % kQuarterSteps, step / kQuarterSteps);
    } else {
      if (Config::kMode == ScaleMode::kTile && step == 0) {
        const float2 scales = gained(record.one_level_scales(0));
        span_.scales = narrow<Half>(scales.x * unit_, scales.y * unit_);
        record.set_zeros(values_, 0);
      }
      return decode_scaled(codes, step);
    }
  }

  // The four lanes of a quad have the same rows. In the general mode, where a span takes some work
  // to prepare, each of them does that for another quarter of a tile, and they share the results.
  __device__ void prepare(const LaneRecord<Format> &record, int first_step) {
    if constexpr (kTwoLevel.exists() && (kEveryStep || kTwoLevelShift > 0 || kSingleSteps)) {
      if (layout_.scales.has_super_scales) {
        const TwoLevelScales<Format> levels = record.two_level();
#pragma unroll
        for (int i = 0; i < kPrepared; ++i) {
          const int index = (first_step + i) >> kTwoLevelShift;
          const float2 scales = gained(levels.scales(index));
          prepared_[i] = span_of(scales);
          if constexpr (kTwoLevel.has_offsets) {
            centre(prepared_[i], scales, {}, gained(levels.offsets(index)));
          }
        }
        return;
      }
    }
#pragma unroll
    for (int i = 0; i < kPrepared; ++i) {
      prepared_[i] = span_at(record, (first_step + i) >> layout_.span_shift);
    }
  }

  // For the steps, in order, that this lane of the quad has prepared. `index` counts among those.
  template <typename Words>
  __device__ Fragment decode_prepared(const Words &codes, int step, int index, int quad_lane) {
    if (kEveryStep || index == 0) {
      const Span &prepared = prepared_[index % kPrepared];
      const auto take = [quad_lane](Pair pair) { return __shfl_sync(~0U, pair, quad_lane, 4); };
      span_.scales = take(prepared.scales);
      if constexpr (kSplitsScales) {
        span_.scale_rests = take(prepared.scale_rests);
      }
      if constexpr (kShifts) {
        span_.offsets = take(prepared.offsets);
        const Pair zeros = take(prepared.lifted_zeros);
        values_.lifted_zeros[0] = of_row<Half>(zeros, 0);
        values_.lifted_zeros[1] = of_row<Half>(zeros, 1);
      }
    }
    return decode_scaled(codes, step);
  }

 private:
  // Each is for the lane's even row in its low half, and its odd row in its high half.
  struct Span {
    Pair scales;
    Pair scale_rests;
    Pair offsets;
    Pair lifted_zeros;
  };

  __device__ float set_up_values() {
    if constexpr (kLifts) {
      return set_up(values_, layout_) * Decoder<Format, Half>::kLift;
    } else {
      return set_up(values_, layout_);
    }
  }

  [[nodiscard]] __device__ float2 gained(float2 values) const {
    return times(values, multipliers_);
  }

  [[nodiscard]] __device__ Span span_at(const LaneRecord<Format> &record, int index) const {
    const float2 scales = gained(record.one_level_scales(index));
    Span span = span_of(scales);
    if constexpr (kShifts) {
      if (layout_.scales.has_offsets()) {
        const uint32_t zeros =
            layout_.has_zeros ? record.zeros(index) : Decoder<Format, Half>::kDefaultZeros;
        centre(span, scales, {static_cast<float>(zeros & 0xff), static_cast<float>(zeros >> 8)},
               gained(record.offsets(index)));
      } else if (layout_.has_zeros) {
        span.lifted_zeros = lifted(record.zeros(index));
      }
    }
    return span;
  }

  // With the default zero points, and no offsets.
  [[nodiscard]] __device__ Span span_of(float2 scales) const {
    Span span{narrow<Half>(scales.x * unit_, scales.y * unit_), 0, 0, 0};
    if constexpr (kSplitsScales) {
      const float2 rounded = widen(span.scales, kTypeOf<Half>);
      span.scale_rests = narrow<Half>(scales.x * unit_ - rounded.x, scales.y * unit_ - rounded.y);
    }
    if constexpr (kShifts) {
      span.lifted_zeros = lifted(Decoder<Format, Half>::kDefaultZeros);
    }
    return span;
  }

  static __device__ Pair lifted(uint32_t zeros) {
    Decoder<Format, Half> lifter;
    lifter.set_zeros(zeros);
    return __byte_perm(lifter.lifted_zeros[0], lifter.lifted_zeros[1], 0x7610);
  }

  // Moves each zero point to the code whose weight is nearest 0, and keeps what is left of the
  // offset. Otherwise a small weight could be the difference of two large rounded terms. Any code
  // gives the right weights, so the quotient may be rough; a NaN saturates to 0.
  static __device__ void centre(Span &span, float2 scales, float2 zeros, float2 offsets) {
    const auto move = [](float scale, float zero, float &offset) {
      constexpr float kTop = (1 << Config::kBits) - 1;
      const float share =
          __saturatef(fmaf(offset * (-1 / kTop), rough_reciprocal(scale), zero * (1 / kTop)));
      const float code = fmaf(share, kTop, 0x1p23F) - 0x1p23F;
      offset = fmaf(code - zero, scale, offset);
      return code;
    };
    const Pair codes =
        narrow<Half>(move(scales.x, zeros.x, offsets.x), move(scales.y, zeros.y, offsets.y));
    span.lifted_zeros = times_plus<Half>(codes, kHeadroomOnes<Half>, lifted(0));
    span.offsets = narrow<Half>(offsets.x, offsets.y);
  }

  template <typename Words>
  __device__ Fragment decode_scaled(const Words &codes, int step) {
    Fragment fragment;
    if constexpr (kLifts) {
      fragment = values_.place(codes, step);
    } else {
      fragment = values_.decode(codes, step, 0);
    }
    if constexpr (Format::kTraits.has_residual()) {
      add_residual(fragment, values_.decode(codes, step, 1));
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (kShifts) {
        fragment.pairs[i] = times_plus<Half>(fragment.pairs[i], of_row<Half>(span_.scales, i % 2),
                                             of_row<Half>(span_.offsets, i % 2));
      } else if constexpr (kSplitsScales) {
        const Pair rest = times<Half>(fragment.pairs[i], of_row<Half>(span_.scale_rests, i % 2));
        fragment.pairs[i] =
            times_plus<Half>(fragment.pairs[i], of_row<Half>(span_.scales, i % 2), rest);
      } else if constexpr (Config::kMode != ScaleMode::kChannel) {
        fragment.pairs[i] = times<Half>(fragment.pairs[i], of_row<Half>(span_.scales, i % 2));
      }
    }
    return fragment;
  }

  // A residual may nearly cancel its main value, so its factor needs twice the usual precision.
  __device__ void add_residual(Fragment &main, const Fragment &residual) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      main.pairs[i % 4] =
          times_plus<Half>(residual.pairs[i % 4], residual_factors_[i / 4], main.pairs[i % 4]);
    }
  }

  const TileLayout &layout_;
  Decoder<Format, Half> values_;
  float unit_ = set_up_values();
  float2 row_values_ = {};   // from the table: scales per channel, else gains
  float2 multipliers_ = {};  // of each span's scales
  Span span_ = {};
  Pair residual_factors_[2] = {};  // whose sum is 1 / residual_scale
  Span prepared_[kPrepared] = {};
};

// Calls body(a constant for kEveryStep) with the quicker value that suits the layout.
template <typename Config, typename Body>
__device__ __forceinline__ auto with_span_length(const TileLayout &layout, Body body) {
  if constexpr (Config::kMode == ScaleMode::kGeneral && Config::Format::kTraits.is_scalar()) {
    if (layout.span_shift == 0) {
      return body(std::true_type{});
    }
  }
  return body(std::false_type{});
}

}  // namespace qk::cuda
