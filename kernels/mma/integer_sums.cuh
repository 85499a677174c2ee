// A warp's strips of W times the block's rows of x, over the tiles that it has seen, for
// blocks with few rows.
//
// The tensor cores multiply by the integers code - zero, which are exact in 16 bits. Scales and
// offsets meet only float32 sums, once a span, so no weight is ever rounded.
#pragma once

#include "kernels/epilogue.cuh"
#include "kernels/mma/place.cuh"
#include "kernels/ptx/mma.cuh"
#include "kernels/record.cuh"

namespace qk::cuda::mma {

template <typename Config>
class IntegerSums {
  using Codec = typename Config::Codec;
  using Half = typename Config::Half;
  static constexpr int kPatches = Config::kPatches;
  static constexpr bool kPerChannel = Config::kMode == ScaleMode::kChannel;
  using Sums = float[kPatches][4];
  using Inputs = Pair[kPatches][4];  // B operands for an even step and the one after it

 public:
  // Reads the payload.
  __device__ IntegerSums(const Args &args, const Place &place)
      : layout_(args.product.layout), place_(place), places_(layout_, place.lane) {
    for (int patch = 0; patch < kPatches; ++patch) {
      // Rows past m repeat the last one.
      x_at_[patch] = place.x_row_at(min(patch * kPatchXRows + place.lane % 8, place.x_rows - 1));
    }
    if constexpr (kPerChannel) {
      for (int strip = 0; strip < kWarpStrips; ++strip) {
        const int64_t at = layout_.table_entry_at(place.first_strip + strip);
        start_span(strip, {places_, args.product.payload + at}, 0);
      }
    }
  }

  __device__ void add_tile(const uint8_t *stage) {
    LaneCodes<Codec> codes[kWarpStrips];
    Sums span_sums[kWarpStrips] = {};
    Inputs x;
#pragma unroll
    for (int strip = 0; strip < kWarpStrips; ++strip) {
      codes[strip].load(place_.codes(stage, strip, Config::kTileBytes));
    }
#pragma unroll
    for (int step = 0; step < kTileSteps; ++step) {
      load_x(x, stage, step);
      if (Config::starts_span(layout_, step)) {
#pragma unroll
        for (int strip = 0; strip < kWarpStrips; ++strip) {
          start_span(strip, record(stage, strip), Config::span_of(layout_, step));
        }
      }
#pragma unroll
      for (int strip = 0; strip < kWarpStrips; ++strip) {
        multiply(kPerChannel ? totals_[strip] : span_sums[strip],
                 decoders_[strip].decode(codes[strip], step), x, step);
      }
      if (Config::starts_span(layout_, step + 1)) {
#pragma unroll
        for (int strip = 0; strip < kWarpStrips; ++strip) {
          add_scaled(totals_[strip], scales_[strip], span_sums[strip]);
          clear(span_sums[strip]);
        }
      }
    }
    if (Config::kMode == ScaleMode::kGeneral && layout_.has_offsets()) {
      add_offsets(stage);
    }
  }

  [[nodiscard]] __device__ float4 patch(int strip, int index) const {
    return scaled_patch(totals_[strip][index], kPerChannel ? scales_[strip] : float2{1, 1});
  }

 private:
  // total += offset * sum of x, for each span. A product with ones gives those sums in place.
  __device__ void add_offsets(const uint8_t *stage) {
    constexpr Pair kOnes = both(kIsFloat16<Half> ? 0x3c00 : 0x3f80);
    Sums x_sums = {};
    Inputs x;
#pragma unroll
    for (int step = 0; step < kTileSteps; ++step) {
      load_x(x, stage, step);
      multiply(x_sums, {kOnes, kOnes, kOnes, kOnes}, x, step);
      if (Config::starts_span(layout_, step + 1)) {
#pragma unroll
        for (int strip = 0; strip < kWarpStrips; ++strip) {
          const float2 offsets = record(stage, strip).offsets(Config::span_of(layout_, step));
          add_scaled(totals_[strip], offsets, x_sums);
        }
        clear(x_sums);
      }
    }
  }

  [[nodiscard]] __device__ LaneRecord record(const uint8_t *stage, int strip) const {
    return {places_, place_.record(stage, strip, Config::kTileBytes, layout_)};
  }

  __device__ void start_span(int strip, const LaneRecord &record, int span) {
    record.set_zeros(decoders_[strip], span);
    scales_[strip] = record.scales(span);
  }

  __device__ void load_x(Inputs &x, const uint8_t *stage, int step) const {
    if (step % 2 == 0) {
#pragma unroll
      for (int patch = 0; patch < kPatches; ++patch) {
        load_matrices(x[patch], Place::x_at_step(stage, x_at_[patch], step));
      }
    }
  }

  static __device__ void multiply(Sums &sums, const Fragment &weights, const Inputs &x, int step) {
#pragma unroll
    for (int patch = 0; patch < kPatches; ++patch) {
      multiply_add<Half>(sums[patch], weights, x[patch][step % 2 * 2], x[patch][step % 2 * 2 + 1]);
    }
  }

  static __device__ void add_scaled(Sums &totals, float2 factors, const Sums &sums) {
#pragma unroll
    for (int i = 0; i < 4 * kPatches; ++i) {
      float &total = totals[i / 4][i % 4];
      total = fmaf(i % 4 < 2 ? factors.x : factors.y, sums[i / 4][i % 4], total);
    }
  }

  static __device__ void clear(Sums &sums) {
#pragma unroll
    for (int i = 0; i < 4 * kPatches; ++i) {
      sums[i / 4][i % 4] = 0;
    }
  }

  const TileLayout &layout_;
  const Place &place_;
  LanePlaces places_;
  int x_at_[kPatches];
  Decoder<Codec, Half> decoders_[kWarpStrips];
  float2 scales_[kWarpStrips];
  Sums totals_[kWarpStrips] = {};
};

}  // namespace qk::cuda::mma
