// A warp's strip of one task, times FP8 x, for weights with a scale for each tile. A tile's sums
// are *promoted*: scaled, and added to float32 accumulators. There are no registers for two whole
// sets, so it takes the rows of x in parts, and promotes each while the next is multiplied:
//
//   tensor cores           | part 0 | part 1    | part 2    | part 3    | another warpgroup
//   this warp       decode |        | promote 0 | promote 1 | promote 2 | promote 3, decode
#pragma once

#include "kernels/gemm/wgmma/byte_operands.cuh"

namespace qk::cuda::wgmma {

template <typename Config>
class TileMainloop {
  using Format = typename Config::Format;
  using Accumulators = float[4 * Config::kPatches];
  using Tile = Burst<Format, 0, kQuarters>;
  // Of the even and the odd parts, as registers allow. The last may have fewer.
  static constexpr int kEvenRows = Config::kXRows > 160 ? 64 : (Config::kXRows > 64 ? 48 : 32);
  static constexpr int kOddRows = Config::kXRows > 160 ? 64 : 32;

 public:
  __device__ TileMainloop(Operands<Config> &operands, const Task & /*task*/,
                          Share<Config> /*share*/)
      : operands_(operands) {}

  __device__ void run(Accumulators &accumulators, int tiles) {
    operands_.wait_for_weights();
    load_weights();
#pragma unroll 1
    for (tiles_left_ = tiles - 1;; --tiles_left_) {
      scales_ = times(next_scales_, {ByteDecoder<Format>::kUnit, ByteDecoder<Format>::kUnit});
      const Tile tile(decoder_, codes_);
      const PanelDescriptor panel(operands_.wait_for_x());
      tile.template start<kEvenRows, false>(even_sums_, panel);
      operands_.release_weights();
      promote<0, kEvenRows, kOddRows>(accumulators, even_sums_, odd_sums_, tile, panel);
      if (tiles_left_ == 0) {
        break;
      }
      operands_.release_x(operands_.leave_x());
    }
    finish_with_x_scales(operands_, accumulators,
                         [&](int i, float x_scale) { return accumulators[i] * x_scale; });
  }

 private:
  __device__ void load_weights() {
    const auto record = operands_.record();
    codes_ = operands_.codes();
    next_scales_ = record.one_level_scales(0);
    record.set_zeros(decoder_, 0);
  }

  // The part from row kFirst, which has been started in `sums`, and all after it.
  template <int kFirst, int kMostRows, int kOtherRows>
  __device__ __forceinline__ void promote(Accumulators &accumulators, float (&sums)[kMostRows / 2],
                                          float (&other_sums)[kOtherRows / 2], const Tile &tile,
                                          PanelDescriptor panel) {
    constexpr int kRows = rows_from(kFirst, kMostRows);
    constexpr int kNext = kFirst + kRows;
    constexpr bool kIsLast = kNext == Config::kXRows;
    if constexpr (kIsLast) {
      if (tiles_left_ > 0) {
        operands_.wait_for_weights();
      }
      wgmma_wait<0>();
      if (tiles_left_ > 0) {
        load_weights();
      } else {
        codes_ = {};  // so that this tile's codes need not stay in registers
      }
    } else {
      tile.template start<rows_from(kNext, kOtherRows), false>(other_sums,
                                                               panel + kNext * kPanelRowBytes);
      wgmma_wait<1>();
    }
    pin_registers(sums);
    // wgmma leaves few reads of registers to spare, and a row at a time its scale needs none.
#pragma unroll
    for (int row = 0; row < 2; ++row) {
#pragma unroll
      for (int column = 0; column < kRows / 4; ++column) {
        const int i = column / 2 * 4 + 2 * row + column % 2;
        float &total = accumulators[kFirst / 2 + i];
        total = fmaf(sums[i], of_row_of_w(scales_, i), total);
      }
    }
    pin_registers(accumulators);
    if constexpr (!kIsLast) {
      promote<kNext, kOtherRows, kMostRows>(accumulators, other_sums, sums, tile, panel);
    }
  }

  static __device__ constexpr int rows_from(int first, int most) {
    return most < Config::kXRows - first ? most : Config::kXRows - first;
  }

  Operands<Config> &operands_;
  ByteDecoder<Format> decoder_;
  LaneCodes<Config::kBits> codes_;
  float2 scales_;
  float2 next_scales_;
  int tiles_left_;  // after this one
  float even_sums_[kEvenRows / 2] = {};
  float odd_sums_[kOddRows / 2] = {};
};

}  // namespace qk::cuda::wgmma
