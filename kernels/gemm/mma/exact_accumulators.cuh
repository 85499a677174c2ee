// A warp's strips of W times the CTA's rows of x, over the tiles that it has seen, for
// CTAs with few rows.
//
// The tensor cores multiply by the values of the codes, less their zero points. Scales and
// offsets meet only float32 sums, once a span, so no weight is ever rounded.
#pragma once

#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/mma/place.cuh"
#include "kernels/gemm/mma/spans.cuh"
#include "kernels/ptx/mma.cuh"

namespace qk::cuda::mma {

template <typename Config>
class ExactAccumulators {
  using Format = typename Config::Format;
  using Half = typename Config::Half;
  static_assert(kWarpStrips == 2);
  static constexpr int kPatches = Config::kPatches;
  static constexpr bool kHasZeroPoint = Format::kTraits.has_zero_point;
  static constexpr bool kHasResidual = Format::kTraits.has_residual();
  static constexpr TwoLevel kTwoLevel = Format::kTraits.two_level;
  static constexpr bool kPerChannel = Config::kMode == ScaleMode::kChannel;
  // Whether a lane multiplies whole runs of eight columns, which it then reads without ldmatrix.
  static constexpr bool kByRuns = Format::kTraits.code_columns == kRun;
  using StripDecoder = Decoder<Format, Half, ColumnOrder::kRuns>;
  using WholeTile = KnownSpans<kTileSteps>;
  using Codes = LaneCodes<Config::kBits>[kWarpStrips];
  using Sums = float[kPatches][4];
  using Inputs = Pair[kPatches][4];  // B operands for an even step and the one after it

 public:
  // Reads the payload.
  __device__ ExactAccumulators(const Args &args, const Place &place)
      : layout_(args.product.layout),
        place_(place),
        places_(layout_, place.lane / 4),
        has_terms_(args.product.epilogue.output == Output::kFromTerms) {
    const int row = kByRuns ? place.lane / 4 : place.lane % 8;
    const int piece = kByRuns ? place.lane % 4 : place.lane / 8;
    for (int patch = 0; patch < kPatches; ++patch) {
      // Rows past m repeat the last one.
      x_at_[patch] = place.x_piece_at(min(patch * kPatchXRows + row, place.task.x_rows - 1), piece);
    }
    for (int strip = 0; strip < kWarpStrips; ++strip) {
      unit_ = set_up(decoders_[strip], layout_);
      const uint8_t *payload = place.task.payload;
      const int64_t index = place.first_strip + strip;
      if constexpr (kPerChannel) {
        const LaneRecord<Format> record(places_, payload + layout_.channel_record_at(index));
        last_factors_[strip] = WholeTile::start(decoders_[strip], record, 0);
      } else {
        last_factors_[strip] =
            row_factors<Format>(layout_, payload, index * kStripRows + place.lane / 4 * 2);
      }
    }
  }

  __device__ void add_tile(const uint8_t *stage) {
    Codes codes;
#pragma unroll
    for (int strip = 0; strip < kWarpStrips; ++strip) {
      codes[strip].load(place_.codes(stage, strip, Config::kTileBytes));
    }
    add_pass(stage, codes, 0);
    if constexpr (kHasResidual) {
      add_pass(stage, codes, 1);
    } else if constexpr (!Format::kTraits.exact_in_16_bits && !kIsFloat16<Half>) {
#pragma unroll 1
      for (int pass = 1; has_terms_ && pass < kTerms; ++pass) {
        add_spans(AnySpans{layout_.span_shift}, stage, codes, pass);
      }
    }
  }

  [[nodiscard]] __device__ float4 patch(int strip, int index) const {
    return scaled_patch(totals_[strip][index], last_factors_[strip], unit_);
  }

 private:
  __device__ void add_pass(const uint8_t *stage, const Codes &codes, int pass) {
    const int span_steps = 1 << layout_.span_shift;
    const AnySpans any{layout_.span_shift};
    if constexpr (Config::kMode == ScaleMode::kGeneral && kTwoLevel.exists()) {
      if (layout_.scales.has_super_scales) {
        add_spans(TwoLevelSpans<Format>{}, stage, codes, pass);
        if constexpr (kTwoLevel.has_offsets) {
          add_offsets(TwoLevelSpans<Format>{}, stage);
        }
        return;
      }
    }
    if constexpr (Config::kMode != ScaleMode::kGeneral) {
      add_spans(WholeTile{}, stage, codes, pass);
    } else if constexpr (Format::kTraits.few_tile_sizes) {
      add_spans(any, stage, codes, pass);
    } else if constexpr (!Format::kTraits.scale_modes.tile) {  // long groups are rare
      span_steps == 2 && layout_.scale_pairs.bytes == sizeof(Pair) && !layout_.has_zeros
          ? add_spans(KnownSpans<2>{}, stage, codes, pass)
          : add_spans(any, stage, codes, pass);
    } else if (span_steps == kTileSteps) {
      add_spans(WholeTile{}, stage, codes, pass);
    } else if (span_steps == 1 || layout_.scale_pairs.bytes != sizeof(Pair)) {
      add_spans(any, stage, codes, pass);
    } else if (kHasZeroPoint && layout_.has_zeros) {
      span_steps == 2 ? add_spans(KnownSpans<2, kHasZeroPoint>{}, stage, codes, pass)
                      : add_spans(KnownSpans<4, kHasZeroPoint>{}, stage, codes, pass);
    } else {
      span_steps == 2 ? add_spans(KnownSpans<2>{}, stage, codes, pass)
                      : add_spans(KnownSpans<4>{}, stage, codes, pass);
    }
    if constexpr (Config::kMode == ScaleMode::kGeneral && kHasZeroPoint) {
      if (layout_.scales.has_offsets()) {
        span_steps == kTileSteps ? add_offsets(WholeTile{}, stage) : add_offsets(any, stage);
      }
    }
  }

  // Even per channel the tensor cores sum only one tile at a time. They round towards zero, and
  // over a whole row that bias would show in a float32 result.
  template <typename Spans>
  __device__ void add_spans(Spans spans, const uint8_t *stage, const Codes &codes, int pass) {
    const float factor = pass == 0 || !kHasResidual ? 1 : residual_factor_;
    Sums span_sums[kWarpStrips] = {};
    Inputs x;
#pragma unroll
    for (int step = 0; step < kTileSteps; ++step) {
      load_x(x, stage, step);
      if (!kPerChannel && spans.start_at(step)) {
#pragma unroll
        for (int strip = 0; strip < kWarpStrips; ++strip) {
          scales_[strip] = spans.start(decoders_[strip], record(stage, strip), step);
        }
      }
#pragma unroll
      for (int strip = 0; strip < kWarpStrips; ++strip) {
        multiply(span_sums[strip], decoders_[strip].decode(codes[strip], step, pass), x, step);
      }
      if (spans.start_at(step + 1)) {
#pragma unroll
        for (int strip = 0; strip < kWarpStrips; ++strip) {
          move_scaled(totals_[strip], kPerChannel ? float2{factor, factor} : scales_[strip],
                      span_sums[strip]);
        }
      }
    }
  }

  // total += offset * sum of x, for each span. A product with ones gives those sums in place.
  template <typename Spans>
  __device__ void add_offsets(Spans spans, const uint8_t *stage) {
    constexpr Pair kOnes = both(kIsFloat16<Half> ? 15 << 10 : (127 - kHeadroom<Half>) << 7);
    Sums x_sums = {};
    Inputs x;
#pragma unroll
    for (int step = 0; step < kTileSteps; ++step) {
      load_x(x, stage, step);
      multiply(x_sums, {kOnes, kOnes, kOnes, kOnes}, x, step);
      if (spans.start_at(step + 1)) {
        add_scaled(totals_[0], spans.offsets(record(stage, 0), step), x_sums);
        move_scaled(totals_[1], spans.offsets(record(stage, 1), step), x_sums);
      }
    }
  }

  [[nodiscard]] __device__ LaneRecord<Format> record(const uint8_t *stage, int strip) const {
    return {places_, place_.record(stage, strip, Config::kTileBytes, layout_)};
  }

  __device__ void load_x(Inputs &x, const uint8_t *stage, int step) const {
#pragma unroll
    for (int patch = 0; patch < kPatches && step % 2 == 0; ++patch) {
      const uint8_t *piece = Place::x_at_step(stage, x_at_[patch], step);
      if constexpr (kByRuns) {
        const uint4 run = *reinterpret_cast<const uint4 *>(piece);
        memcpy(x[patch], &run, sizeof run);
      } else {
        load_matrices(x[patch], piece);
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

  static __device__ void move_scaled(Sums &totals, float2 factors, Sums &sums) {
    add_scaled(totals, factors, sums);
#pragma unroll
    for (int i = 0; i < 4 * kPatches; ++i) {
      sums[i / 4][i % 4] = 0;
    }
  }

  const TileLayout &layout_;
  const Place &place_;
  LanePlaces places_;
  bool has_terms_;
  int x_at_[kPatches];
  StripDecoder decoders_[kWarpStrips];
  float unit_;
  float residual_factor_ = 1 / layout_.residual_scale;
  float2 scales_[kWarpStrips];  // of the current span
  float2 last_factors_[kWarpStrips];
  Sums totals_[kWarpStrips] = {};
};

}  // namespace qk::cuda::mma
