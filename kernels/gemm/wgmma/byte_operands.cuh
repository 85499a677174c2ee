// What the mainloops for byte x share. The tensor cores multiply bare codes, and every scale
// multiplies their sums.
//
// wgmma's own reads keep shared memory so busy that a load takes over 100 cycles. So loads start
// before a wait for the tensor cores, and are used after it.
#pragma once

#include "kernels/formats/byte_decoder.cuh"
#include "kernels/gemm/wgmma/operands.cuh"

namespace qk::cuda::wgmma {

inline constexpr int kQuarterBytes = kPanelRowBytes / kQuarters;

// Some neighbouring tiles of FP8 in shared memory, as an operand. It needs no decoding.
class StoredCodes {
  using Rows = Descriptor<kTileColumns / 2, tile_bytes(8) / 2>;

 public:
  __device__ explicit StoredCodes(uint32_t first_tile) : rows_(first_tile) {}

  // The words of two lanes, for four steps.
  [[nodiscard]] __device__ Rows quarter(int i) const {
    return rows_ + (i / 2 * kWarpBytes + i % 2 * kQuarterBytes);
  }

 private:
  Rows rows_;
};

// Some quarters of a tile, which are decoded and started together.
template <typename Format, int kFirst, int kCount>
class Burst {
 public:
  __device__ Burst(const ByteDecoder<Format> &decoder,
                   const LaneCodes<Format::kTraits.bits> &codes) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      quarters_[i] = decoder.decode(codes, kFirst + i);
      pin_registers(quarters_[i].pairs);
    }
  }

  // For kRows of x from those that `panel` describes. Without kAdds, the sums start from zero.
  template <int kRows, bool kAdds, typename Sums>
  __device__ void start(Sums &sums, PanelDescriptor panel) const {
    using Element = typename ByteDecoder<Format>::Element;
    wgmma_fence();
    wgmma_multiply_add<Element, kRows, kAdds>(sums, quarters_[0], panel + kFirst * kQuarterBytes);
#pragma unroll
    for (int i = 1; i < kCount; ++i) {
      wgmma_multiply_add<Element, kRows>(sums, quarters_[i], panel + (kFirst + i) * kQuarterBytes);
    }
    wgmma_commit();
  }

 private:
  Fragment quarters_[kCount];
};

__device__ __forceinline__ float of_row_of_w(float2 values, int accumulator) {
  return accumulator % 4 < 2 ? values.x : values.y;
}

// Sets each accumulator to finish(its index, the scale of its row of x), and leaves the last stage.
template <typename Config, typename Finish>
__device__ __forceinline__ void finish_with_x_scales(Operands<Config> &operands,
                                                     float (&accumulators)[4 * Config::kPatches],
                                                     Finish finish) {
  constexpr int kRows = 32;
#pragma unroll
  for (int row = 0; row < Config::kXRows; row += kRows) {
    // As x_scale_at() has them.
    const auto *own = reinterpret_cast<const float4 *>(operands.x_scales()) + (operands.lane() & 3);
    const float4 fours[] = {own[row / 4], own[row / 4 + 4]};
    float scales[kRows / 4];
    memcpy(scales, fours, sizeof scales);
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) {
      accumulators[row / 2 + i] = finish(row / 2 + i, scales[i / 4 * 2 + i % 2]);
    }
  }
  pin_registers(accumulators);
  operands.release_x(operands.leave_x());
}

}  // namespace qk::cuda::wgmma
