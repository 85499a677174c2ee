// A warp's strips of W times the CTA's rows of x, over the tiles that it has seen, for CTAs
// with many rows. The weights are scaled as they are decoded, which leaves one set of accumulators.
#pragma once

#include "kernels/formats/scaled_decoder.cuh"
#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/mma/launch.h"
#include "kernels/gemm/mma/x_tile.cuh"
#include "kernels/ptx/mma.cuh"

namespace qk::cuda::mma {

template <typename Config>
class ScaledAccumulators {
  static_assert(kWarpStrips == 2);
  static constexpr int kTogether = 4;  // patches, so that no mma waits for the one before

 public:
  using Codes = LaneCodes<Config::kBits>[kWarpStrips];

  // Reads the payload.
  __device__ ScaledAccumulators(const Product &product, const Task &task, int first_strip, int lane)
      : layout_(product.layout),
        places_(layout_, lane / 4),
        x_at_(x_piece_at(lane % 8, lane / 8)),
        decoders_{{task.payload, places_, first_strip, lane},
                  {task.payload, places_, first_strip + 1, lane}} {}

  // Rows past m hold whatever was in shared memory, and spoil only their own accumulators.
  __device__ void add_tile(const Codes &codes, const Stage &stage) {
#pragma unroll
    for (int step = 0; step < kTileSteps; step += 2) {
      const Fragment weights[2][kWarpStrips] = {
          {decode(stage, codes, 0, step), decode(stage, codes, 1, step)},
          {decode(stage, codes, 0, step + 1), decode(stage, codes, 1, step + 1)}};
      const uint8_t *rows = x_at_step(stage.x, x_at_, step);
#pragma unroll
      for (int first = 0; first < Config::kPatches; first += kTogether) {
        Pair x[kTogether][4];
#pragma unroll
        for (int i = 0; i < kTogether; ++i) {
          load_matrices(x[i], rows + (first + i) * kPatchXRows * kTileRowBytes);
        }
        multiply(first, weights[0], x, 0);
        multiply(first, weights[1], x, 2);
      }
    }
  }

  [[nodiscard]] __device__ float4 patch(int strip, int index) const {
    return scaled_patch(accumulators_[strip][index], decoders_[strip].last_factors(),
                        ScaledDecoder<Config, true>::kLastUnit);
  }

 private:
  __device__ void multiply(int first_patch, const Fragment (&weights)[kWarpStrips],
                           const Pair (&x)[kTogether][4], int first_pair) {
#pragma unroll
    for (int strip = 0; strip < kWarpStrips; ++strip) {
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        multiply_add<typename Config::Half>(accumulators_[strip][first_patch + i], weights[strip],
                                            x[i][first_pair], x[i][first_pair + 1]);
      }
    }
  }

  __device__ Fragment decode(const Stage &stage, const Codes &codes, int strip, int step) {
    const LaneRecord<typename Config::Format> record(
        places_, stage.records + strip * layout_.record_bytes, stage.tile);
    return decoders_[strip].decode(record, codes[strip], step);
  }

  const TileLayout &layout_;
  LanePlaces places_;
  uint32_t x_at_;
  ScaledDecoder<Config, true> decoders_[kWarpStrips];
  float accumulators_[kWarpStrips][Config::kPatches][4] = {};
};

}  // namespace qk::cuda::mma
