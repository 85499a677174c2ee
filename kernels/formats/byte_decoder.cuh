// For byte x: turns a lane's words of a tile into the 8-bit fragment of one quarter. No weight is
// rounded, so scales are left to the kernel.
//
// A lane's codes of a step are columns 2t, 2t + 8, 2t + 1 and 2t + 9, where the instructions take
// four neighbours. A sum may run in any order, so x is stored in this one (quantize_x.cu).
#pragma once

#include "kernels/formats/storage.cuh"
#include "kernels/ptx/pair.cuh"

namespace qk::cuda {

template <typename Format>
class ByteDecoder {
  static constexpr bool kIsInt8 = Format::kTraits.byte_x.precision == XPrecision::kInt8;
  static constexpr bool kHasNibbles = Format::kTraits.bits == 4;
  static constexpr uint32_t kOnes = 0x01010101;
  static constexpr uint32_t kSigns = 0x80 * kOnes;

 public:
  using Element = std::conditional_t<kIsInt8, int8_t, Fp8>;

  // What the fragments' values are to be multiplied by.
  static constexpr float kUnit = kHasNibbles ? -1 / SmallFloat<4, 3>::kLeast : 1;

  // Of the lane's two rows, in the low and the high byte. Only nibbles may have any.
  QK_HOST_DEVICE void set_zeros(uint32_t zeros) {
    zeros_[0] = permute(zeros, 0, 0x0000);
    zeros_[1] = permute(zeros, 0, 0x1111);
  }

  template <typename Words>
  [[nodiscard]] QK_HOST_DEVICE Fragment decode(const Words &stored, int quarter) const {
    Fragment fragment{};
    for (int i = 0; i < 4; ++i) {
      const int step = kQuarterSteps * quarter + i / 2;
      const int odd = i % 2;
      const uint32_t codes = stored[Storage<Format>::word_of(step, odd)];
      if constexpr (kHasNibbles) {
        fragment.pairs[i] = as_fp8(codes >> 4 * odd & 0x0f * kOnes, zeros_[odd]);
      } else {
        static_assert(kIsInt8, "FP8 is multiplied as it is stored");
        fragment.pairs[i] = codes ^ kSigns;
      }
    }
    return fragment;
  }

 private:
  // E4M3's bytes 0 to 16 count in steps of its least value, so zero - code is a distance and a
  // sign.
  static QK_HOST_DEVICE uint32_t as_fp8(uint32_t codes, uint32_t zeros) {
    return splice(codes + (kSigns - zeros), kSigns, distances(codes, zeros));
  }

  uint32_t zeros_[2] = {Format::kTraits.default_zero() * kOnes,
                        Format::kTraits.default_zero() * kOnes};
};

}  // namespace qk::cuda
