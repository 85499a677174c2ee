// A warp's strips of W times the CTA's rows of x, over the tiles that it has seen, for CTAs
// with many rows. The weights are scaled as they are decoded, which leaves one set of accumulators.
#pragma once

#include "kernels/formats/scaled_decoder.cuh"
#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/mma/place.cuh"
#include "kernels/ptx/mma.cuh"

namespace qk::cuda::mma {

template <typename Config>
class ScaledAccumulators {
  static_assert(kWarpStrips == 2);
  static constexpr int kTogether = 4;  // patches, so that no mma waits for the one before

 public:
  // Reads the payload.
  __device__ ScaledAccumulators(const Args &args, const Place &place)
      : layout_(args.product.layout),
        place_(place),
        places_(layout_, place.lane / 4),
        x_at_(place.x_piece_at(place.lane % 8, place.lane / 8)),
        decoders_{{place.task.payload, places_, place.first_strip, place.lane},
                  {place.task.payload, places_, place.first_strip + 1, place.lane}} {}

  // Rows past m hold whatever was in shared memory, and spoil only their own accumulators.
  __device__ void add_tile(const uint8_t *stage) {
    LaneCodes<Config::kBits> codes[kWarpStrips];
#pragma unroll
    for (int strip = 0; strip < kWarpStrips; ++strip) {
      codes[strip].load(place_.codes(stage, strip, Config::kTileBytes));
    }
#pragma unroll
    for (int step = 0; step < kTileSteps; step += 2) {
      const Fragment weights[2][kWarpStrips] = {
          {decode(stage, codes, 0, step), decode(stage, codes, 1, step)},
          {decode(stage, codes, 0, step + 1), decode(stage, codes, 1, step + 1)}};
      const uint8_t *rows = Place::x_at_step(stage, x_at_, step);
#pragma unroll
      for (int first = 0; first < Config::kPatches; first += kTogether) {
        Pair x[kTogether][4];
#pragma unroll
        for (int i = 0; i < kTogether; ++i) {
          load_matrices(x[i], rows + (first + i) * kPatchXRows * Memory::kXRowBytes);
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

  template <typename Codes>
  __device__ Fragment decode(const uint8_t *stage, const Codes &codes, int strip, int step) {
    const LaneRecord<typename Config::Format> record(
        places_, place_.record(stage, strip, Config::kTileBytes, layout_));
    return decoders_[strip].decode(record, codes[strip], step);
  }

  const TileLayout &layout_;
  const Place &place_;
  LanePlaces places_;
  uint32_t x_at_;
  ScaledDecoder<Config, true> decoders_[kWarpStrips];
  float accumulators_[kWarpStrips][Config::kPatches][4] = {};
};

}  // namespace qk::cuda::mma
