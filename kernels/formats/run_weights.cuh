// Weights as qk_dequantize defines them, for the kernels that work in float32.
#pragma once

#include "kernels/formats/record.cuh"

namespace qk::cuda {

// A CTA of kRunThreads covers a tile. Each takes one run of two rows, and 16 neighbours take
// a whole row. L1 serves the threads that share words.
struct RunPlace {
  int even_row = 2 * static_cast<int>(threadIdx.x / (kTileColumns / kRun));
  int run = static_cast<int>(threadIdx.x % (kTileColumns / kRun));
  int tile = static_cast<int>(blockIdx.x);  // along the strip
};
static_assert(kRunThreads * 2 * kRun == kStripRows * kTileColumns);

template <typename Format>
struct RunWeights {
  float rows[2][kRun];

  // From a tile's codes and its record. `places` and `factors` are those of the run's rows.
  __device__ RunWeights(const uint8_t *tile, const uint8_t *record, RunPlace place,
                        const LanePlaces &places, float2 factors) {
    constexpr FormatTraits kTraits = Format::kTraits;
    const TileLayout &layout = places.layout;
    const typename Storage<Format>::Run codes(tile, place.even_row, place.run);
    const LaneRecord<Format> planes(places, record, place.tile);
    const int span = place.run * kRun / kStepColumns >> layout.span_shift;
    const float2 scales = times(planes.scales(span), factors);
    const float2 offsets =
        layout.scales.has_offsets() ? times(planes.offsets(span), factors) : float2{};
    const uint32_t zeros = layout.has_zeros ? planes.zeros(span) : kTraits.default_zero() * 0x0101U;
    const Span spans[] = {{scales.x, static_cast<float>(zeros & 0xff), offsets.x},
                          {scales.y, static_cast<float>(zeros >> 8), offsets.y}};
#pragma unroll
    for (int i = 0; i < 2 * kRun; ++i) {
      rows[i / kRun][i % kRun] = decode_weight<Format>(codes.code(i / kRun, i % kRun), i % kRun,
                                                       spans[i / kRun], layout.residual_scale);
    }
  }
};

}  // namespace qk::cuda
