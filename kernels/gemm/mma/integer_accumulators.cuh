// A warp's strips of int8 weights times the CTA's rows of int8 x, over the tiles that it has seen.
// The sums are exact, and both scales multiply them at the end.
#pragma once

#include "kernels/formats/byte_decoder.cuh"
#include "kernels/formats/record.cuh"
#include "kernels/gemm/mma/launch.h"
#include "kernels/gemm/mma/x_tile.cuh"
#include "kernels/ptx/mma.cuh"

namespace qk::cuda::mma {

template <typename Config>
class IntegerAccumulators {
  using Format = typename Config::Format;
  static constexpr int kTogether = 4;  // patches, so that no mma waits for the one before

 public:
  using Codes = LaneCodes<Config::kBits>[kWarpStrips];

  // Reads the payload.
  __device__ IntegerAccumulators(const Product &product, const Task &task, int first_strip,
                                 int lane)
      : x_at_(x_piece_at(lane % 8, lane / 8, Config::kXRowBytes)),
        x_scales_(static_cast<const float *>(product.x_scales.data) + task.first_x_row),
        first_row_(2 * (lane % 4)),
        last_row_(task.x_rows - 1) {
    const LanePlaces places(product.layout, lane / 4);
#pragma unroll
    for (int strip = 0; strip < kWarpStrips; ++strip) {
      const uint8_t *record = task.payload + product.layout.shared_record_at(first_strip + strip);
      scales_[strip] = LaneRecord<Format>(places, record).one_level_scales(0);
    }
  }

  // Rows past m hold whatever was in shared memory, and spoil only their own accumulators.
  __device__ void add_tile(const Codes &codes, const Stage &stage) {
    const ByteDecoder<Format> decoder;
#pragma unroll
    for (int quarter = 0; quarter < kQuarters; quarter += 2) {
      const uint8_t *rows = stage.x + (x_at_ ^ quarter * kPanelRowBytes / kQuarters);
#pragma unroll
      for (int first = 0; first < Config::kPatches; first += kTogether) {
        uint32_t x[kTogether][4];
#pragma unroll
        for (int i = 0; i < kTogether; ++i) {
          load_matrices(x[i], rows + (first + i) * kPatchXRows * Config::kXRowBytes);
        }
#pragma unroll
        for (int i = 0; i < 2 * kWarpStrips * kTogether; ++i) {
          const int second = i / (kWarpStrips * kTogether);
          const int strip = i / kTogether % kWarpStrips;
          const int patch = i % kTogether;
          multiply_add(sums_[strip][first + patch], decoder.decode(codes[strip], quarter + second),
                       x[patch][2 * second], x[patch][2 * second + 1]);
        }
      }
    }
  }

  // Reads the scales of x, so the kernel ahead must be complete.
  [[nodiscard]] __device__ float4 patch(int strip, int index) const {
    const int row = first_row_ + index * kPatchXRows;
    const float2 of_x = {x_scales_[min(row, last_row_)], x_scales_[min(row + 1, last_row_)]};
    const float2 of_w = scales_[strip];
    const auto sum = [&](int i) { return static_cast<float>(sums_[strip][index][i]); };
    return {sum(0) * (of_w.x * of_x.x), sum(1) * (of_w.x * of_x.y), sum(2) * (of_w.y * of_x.x),
            sum(3) * (of_w.y * of_x.y)};
  }

 private:
  uint32_t x_at_;
  const float *x_scales_;
  int first_row_;
  int last_row_;
  float2 scales_[kWarpStrips];
  int32_t sums_[kWarpStrips][Config::kPatches][4] = {};
};

}  // namespace qk::cuda::mma
