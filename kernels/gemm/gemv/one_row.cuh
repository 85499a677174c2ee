// A warp's strips of W times one row of x, where spans are short. Operand B has eight columns to
// spare, so step s puts its x in column s and zeros in the others. One chain of products then
// leaves every step's sum apart, and a lane has just two steps to scale, and not every span of the
// tile.
//
// The zeros are a second row of x in shared memory. Weights with a plane of zero points cannot come
// here, since every lane decodes every span.
#pragma once

#include "kernels/gemm/mma/exact_accumulators.cuh"

namespace qk::cuda::gemv {

// By a whole warp: of every `every`th of some tiles of x, which lie `step` bytes apart.
__device__ __forceinline__ void clear_second_rows(uint8_t *x, int step, int tiles, int every,
                                                  int lane) {
#pragma unroll 1
  for (int tile = 0; tile < tiles; tile += every, x += step) {
    reinterpret_cast<uint2 *>(x + kTileRowBytes)[lane] = {};
  }
}

template <typename Config, int kStrips>
class OneRowAccumulators {
  using Format = typename Config::Format;
  using Half = typename Config::Half;
  static constexpr TwoLevel kTwoLevel = Format::kTraits.two_level;

 public:
  using Codes = LaneCodes<Config::kBits>[kStrips];

  // Reads the payload.
  __device__ OneRowAccumulators(const Product &product, const Task &task, int first_strip, int lane)
      : layout_(product.layout), places_(layout_, lane / 4), lane_(lane) {
    for (int strip = 0; strip < kStrips; ++strip) {
      unit_ = set_up(decoders_[strip], layout_);
      if constexpr (Format::kTraits.has_zero_point) {
        if (layout_.scales.is_unsigned) {
          decoders_[strip].set_zeros(0);
        }
      }
      row_factors_[strip] = row_factors<Format>(
          layout_, task.payload, int64_t{first_strip + strip} * kStripRows + lane / 4 * 2);
    }
  }

  __device__ void add_tile(const Codes &codes, const mma::Stage &stage) {
    float sums[kStrips][4] = {};
    Pair x[4];
#pragma unroll
    for (int step = 0; step < kTileSteps; ++step) {
      if (step % 2 == 0) {
        load_matrices(x, stage.x + x_at(step));
      }
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        multiply_add<Half>(sums[strip], decoders_[strip].decode(codes[strip], step, 0),
                           x[step % 2 * 2], x[step % 2 * 2 + 1]);
      }
    }

    if constexpr (kTwoLevel.exists()) {
      if (layout_.scales.has_super_scales) {
        constexpr int kShift = kTwoLevel.span_columns / kStepColumns / 2;
        add_spans(
            stage, sums, kShift, kTwoLevel.has_offsets,
            [](const auto &record, int span) { return record.two_level().scales(span); },
            [](const auto &record, int span) { return record.offsets(span); });
        return;
      }
    }
    add_spans(
        stage, sums, layout_.span_shift, layout_.scales.has_offsets(),
        [](const auto &record, int span) { return record.one_level_scales(span); },
        [](const auto &record, int span) { return record.offsets(span); });
  }

  // By a whole warp. Every column has the sum.
  [[nodiscard]] __device__ float4 patch(int strip, int /*index*/) const {
    float2 total = totals_[strip];
    for (int distance = 1; distance < 4; distance *= 2) {
      total = plus(total, {__shfl_xor_sync(~0U, total.x, distance),
                           __shfl_xor_sync(~0U, total.y, distance)});
    }
    const float sums[] = {total.x, total.x, total.y, total.y};
    return scaled_patch(sums, row_factors_[strip], unit_);
  }

 private:
  // The lane's row of its matrix, for an even step and the next. The zeros come from another bank.
  [[nodiscard]] __device__ uint32_t x_at(int even_step) const {
    const uint32_t piece = lane_ / 8;
    const bool is_own = lane_ % 8 == even_step + piece / 2;
    return 2 * even_step * kLaneBytes +
           (is_own ? piece * kLaneBytes : kTileRowBytes + (piece ^ 1) * kLaneBytes);
  }

  template <typename Scales, typename Offsets>
  __device__ void add_spans(const mma::Stage &stage, const float (&sums)[kStrips][4],
                            int span_shift, bool has_offsets, Scales scales, Offsets offsets) {
    const auto add = [&](int strip, const float (&steps)[4], auto factors_of) {
      const LaneRecord<Format> record(places_, stage.records + strip * layout_.record_bytes,
                                      stage.tile);
      const int span = 2 * (lane_ % 4) >> span_shift;
      const float2 first = factors_of(record, span);
      const float2 second = span_shift == 0 ? factors_of(record, span + 1) : first;
      float2 &total = totals_[strip];
      total = {fmaf(second.x, steps[1], fmaf(first.x, steps[0], total.x)),
               fmaf(second.y, steps[3], fmaf(first.y, steps[2], total.y))};
    };
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      add(strip, sums[strip], scales);
    }
    if (Format::kTraits.has_zero_point && has_offsets) {
      // A quad has the 16 columns of its step, in some order, so a product with ones sums each
      // step.
      const uint2 x = reinterpret_cast<const uint2 *>(stage.x)[lane_];
      constexpr Pair kOnes = kHeadroomOnes<Half>;
      float x_sums[4] = {};
      multiply_add<Half>(x_sums, {kOnes, kOnes, kOnes, kOnes}, x.x, x.y);
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        add(strip, x_sums, offsets);
      }
    }
  }

  const TileLayout &layout_;
  LanePlaces places_;
  uint32_t lane_;
  Decoder<Format, Half> decoders_[kStrips];
  float unit_;
  float2 row_factors_[kStrips];
  float2 totals_[kStrips] = {};  // of the lane's two steps of every tile
};

}  // namespace qk::cuda::gemv
