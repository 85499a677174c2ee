// Weights as qk_dequantize defines them, for the kernels that work in float32.
#pragma once

#include "kernels/formats/spans.h"
#include "kernels/formats/tile_codes.cuh"

namespace qk::cuda {

// A block of kRunThreads covers a tile. Each takes one run of two rows, and 16 neighbours take
// a whole row. L1 serves the threads that share words.
struct RunPlace {
  int even_row = 2 * static_cast<int>(threadIdx.x / (kTileColumns / kRun));
  int run = static_cast<int>(threadIdx.x % (kTileColumns / kRun));
};
static_assert(kRunThreads * 2 * kRun == kStripRows * kTileColumns);

template <typename Codec>
struct RunWeights {
  float rows[2][kRun];

  // From a tile's codes and its record.
  __device__ RunWeights(const TileLayout &layout, const uint8_t *tile, const uint8_t *record,
                        RunPlace place) {
    const RunCodes<Codec> codes(tile, place.even_row, place.run);
    const int index = layout.index_in_record(place.even_row, kRun * place.run);
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      const SpanValues span = read_span(layout, record, index + odd);
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        const uint32_t code = codes.code(odd, i);
        if constexpr (is_codebook(Codec::kCodec)) {
          const WeightFormat format{
              .codec = Codec::kCodec,
              .residual_scale_bits = bit_cast<uint32_t>(layout.residual_scale)};
          rows[odd][i] = span.scale * e8p::weight(kCodebook, format, code, i);
        } else {
          rows[odd][i] = decode_weight(static_cast<int>(code), span.zero, span.scale, span.offset);
        }
      }
    }
  }
};

}  // namespace qk::cuda
