// A warp's strips of W times the CTA's rows of x, over the tiles that it has seen, for
// CTAs with few rows.
//
// The tensor cores multiply by the values of the codes, less their zero points. Scales and
// offsets meet only float32 sums, once a span, so no weight is ever rounded. Only where a code
// times its scale is exact too are the weights scaled instead (byte_scales.cuh).
#pragma once

#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/mma/byte_scales.cuh"
#include "kernels/gemm/mma/spans.cuh"
#include "kernels/gemm/mma/x_tile.cuh"
#include "kernels/ptx/mma.cuh"

namespace qk::cuda::mma {

template <typename Config, int kWarpStrips>
class ExactAccumulators {
  using Format = typename Config::Format;
  using Half = typename Config::Half;
  static constexpr int kPatches = Config::kPatches;
  static constexpr bool kHasZeroPoint = Format::kTraits.has_zero_point;
  static constexpr bool kHasResidual = Format::kTraits.has_residual();
  static constexpr TwoLevel kTwoLevel = Format::kTraits.two_level;
  static constexpr bool kPerChannel = Config::kMode == ScaleMode::kChannel;
  // Whether a lane multiplies whole runs of eight columns, which it then reads without ldmatrix.
  static constexpr bool kByRuns = Format::kTraits.code_columns == kRun;
  static constexpr bool kScalesExactly =
      LiftsWithScale<Format, Half> && Format::kTraits.has_byte_scales;
  using StripDecoder = Decoder<Format, Half, ColumnOrder::kRuns>;
  using WholeTile = KnownSpans<kTileSteps>;
  using Sums = float[kPatches][4];
  using Inputs = Pair[kPatches][4];  // B operands for an even step and the one after it

 public:
  using Codes = LaneCodes<Config::kBits>[kWarpStrips];

  // Reads the payload.
  __device__ ExactAccumulators(const Product &product, const Task &task, int first_strip, int lane)
      : layout_(product.layout),
        places_(layout_, lane / 4),
        has_terms_(product.epilogue.output == Output::kFromTerms) {
    const int row = kByRuns ? lane / 4 : lane % 8;
    const int piece = kByRuns ? lane % 4 : lane / 8;
    for (int patch = 0; patch < kPatches; ++patch) {
      // Rows past m repeat the last one.
      x_at_[patch] = x_piece_at(min(patch * kPatchXRows + row, task.x_rows - 1), piece);
    }
    for (int strip = 0; strip < kWarpStrips; ++strip) {
      unit_ = set_up(decoders_[strip], layout_);
      const uint8_t *payload = task.payload;
      const int64_t index = first_strip + strip;
      if constexpr (kPerChannel) {
        const LaneRecord<Format> record(places_, payload + layout_.shared_record_at(index));
        last_factors_[strip] = WholeTile::start(decoders_[strip], record, 0);
      } else {
        const int64_t row = index * kStripRows + lane / 4 * 2;
        last_factors_[strip] = row_factors<Format>(layout_, payload, row);
        if constexpr (kScalesExactly) {
          if (layout_.scales.is_in_bytes()) {
            lifts_[strip] =
                take_lifts<StripDecoder>(row_gains(layout_, payload, row), last_factors_[strip]);
          }
        }
      }
    }
  }

  __device__ void add_tile(const Codes &codes, const Stage &stage) {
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
  __device__ void add_pass(const Stage &stage, const Codes &codes, int pass) {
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
    } else if constexpr (kScalesExactly) {
      if (!layout_.scales.is_in_bytes()) {
        add_spans(any, stage, codes, pass);
      } else {
        span_steps == 1 ? add_scaled_weights<1>(stage, codes) : add_scaled_weights<2>(stage, codes);
      }
    } else if constexpr (Format::kTraits.few_tile_sizes) {
      add_spans(any, stage, codes, pass);
    } else if constexpr (!kHasZeroPoint) {
      constexpr int kUsual = StripDecoder::kUsualSpanSteps;
      if (span_steps < kUsual) {
        add_spans(QuadSpans<1, Config::kBits == 8>{layout_.span_shift}, stage, codes, pass);
      } else if constexpr (kUsual == kTileSteps) {
        add_spans(WholeTile{}, stage, codes, pass);
      } else {
        add_spans(QuadSpans<kUsual>{layout_.span_shift}, stage, codes, pass);
      }
    } else if constexpr (!Format::kTraits.scale_modes.tile) {  // long groups are rare
      span_steps == 2 && layout_.scale_pairs.bytes == sizeof(Pair) && !layout_.has_zeros
          ? add_spans(KnownSpans<2>{}, stage, codes, pass)
          : add_spans(any, stage, codes, pass);
    } else if (span_steps == kTileSteps) {
      add_spans(WholeTile{}, stage, codes, pass);
    } else if (span_steps == 1 || layout_.scale_pairs.bytes != sizeof(Pair)) {
      add_spans(any, stage, codes, pass);
    } else if (layout_.has_zeros) {
      span_steps == 2 ? add_spans(KnownSpans<2, true>{}, stage, codes, pass)
                      : add_spans(KnownSpans<4, true>{}, stage, codes, pass);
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
  __device__ void add_spans(Spans spans, const Stage &stage, const Codes &codes, int pass) {
    const float factor = pass == 0 || !kHasResidual ? 1 : residual_factor_;
    Sums span_sums[kWarpStrips] = {};
    Spans strips[] = {spans, spans};  // some keep what they have read
    Inputs x;
#pragma unroll
    for (int step = 0; step < kTileSteps; ++step) {
      load_x(x, stage, step);
      if (!kPerChannel && spans.start_at(step)) {
#pragma unroll
        for (int strip = 0; strip < kWarpStrips; ++strip) {
          scales_[strip] = strips[strip].start(decoders_[strip], record(stage, strip), step);
        }
      }
#pragma unroll
      for (int strip = 0; strip < kWarpStrips; ++strip) {
        multiply(span_sums[strip], decoders_[strip].decode(codes[strip], step, pass), x, step);
      }
      if (spans.start_at(step + 1)) {
#pragma unroll
        for (int strip = 0; strip < kWarpStrips; ++strip) {
          add_scaled(totals_[strip], kPerChannel ? float2{factor, factor} : scales_[strip],
                     span_sums[strip]);
          clear(span_sums[strip]);
        }
      }
    }
  }

  // For spans of at least kSteps.
  template <int kSteps>
  __device__ void add_scaled_weights(const Stage &stage, const Codes &codes) {
    ByteScales<Half, kSteps> scales[kWarpStrips];
    Sums sums[kWarpStrips] = {};
    Inputs x;
#pragma unroll
    for (int step = 0; step < kTileSteps; ++step) {
      load_x(x, stage, step);
#pragma unroll
      for (int strip = 0; strip < kWarpStrips; ++strip) {
        if (step == 0) {
          scales[strip].read(record(stage, strip), layout_.span_shift, lifts_[strip]);
        }
        multiply(sums[strip],
                 scales[strip].scaled(decoders_[strip].place(codes[strip], step), step), x, step);
      }
    }
#pragma unroll
    for (int strip = 0; strip < kWarpStrips; ++strip) {
      add_scaled(totals_[strip], {1, 1}, sums[strip]);
    }
  }

  // total += offset * sum of x, for each span. A product with ones gives those sums.
  template <typename Spans>
  __device__ void add_offsets(Spans spans, const Stage &stage) {
    constexpr Pair kOnes = kHeadroomOnes<Half>;
    Sums x_sums = {};
    Inputs x;
#pragma unroll
    for (int step = 0; step < kTileSteps; ++step) {
      load_x(x, stage, step);
      multiply(x_sums, {kOnes, kOnes, kOnes, kOnes}, x, step);
      if (spans.start_at(step + 1)) {
#pragma unroll
        for (int strip = 0; strip < kWarpStrips; ++strip) {
          add_scaled(totals_[strip], spans.offsets(record(stage, strip), step), x_sums);
        }
        clear(x_sums);
      }
    }
  }

  [[nodiscard]] __device__ LaneRecord<Format> record(const Stage &stage, int strip) const {
    return {places_, stage.records + strip * layout_.record_bytes, stage.tile};
  }

  __device__ void load_x(Inputs &x, const Stage &stage, int step) const {
#pragma unroll
    for (int patch = 0; patch < kPatches && step % 2 == 0; ++patch) {
      const uint8_t *piece = x_at_step(stage.x, x_at_[patch], step);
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

  static __device__ void clear(Sums &sums) {
#pragma unroll
    for (int i = 0; i < 4 * kPatches; ++i) {
      sums[i / 4][i % 4] = 0;
    }
  }

  const TileLayout &layout_;
  LanePlaces places_;
  bool has_terms_;
  int x_at_[kPatches];
  StripDecoder decoders_[kWarpStrips];
  float unit_;
  float residual_factor_ = 1 / layout_.residual_scale;
  float2 scales_[kWarpStrips];  // of the current span
  float2 last_factors_[kWarpStrips];
  float2 lifts_[kWarpStrips];  // if kScalesExactly
  Sums totals_[kWarpStrips] = {};
};

}  // namespace qk::cuda::mma
