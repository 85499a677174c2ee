// Integer codes. A lane's 32 pairs fill the slots of its *unfolded* words in order. Narrow codes
// leave bits of each slot unused, so they are stored *folded* into fewer words:
//
//   unfold(stored, i)      the unfolded word i, with anything in its unused bits
//   fold(stored, i, word)  adds that word, whose unused bits are zero, to the stored ones
#pragma once

#include "kernels/formats/lift.cuh"
#include "lib/core/weight_format.h"

namespace qk::cuda {

template <Codec kName, int kBitsOfSlot, int kFirstBit = 0>
struct Integers {
  static constexpr Codec kCodec = kName;
  static constexpr int kBits = bits_of(kName);
  static constexpr int kSlotBits = kBitsOfSlot;
  static constexpr int kSlots = 16 / kSlotBits;
  static constexpr int kLowBit = kFirstBit;  // of a code in its slot

  template <typename Words>
  static QK_HOST_DEVICE uint32_t unfold(const Words &stored, int i) {
    return stored[i];
  }

  template <typename Words>
  static QK_HOST_DEVICE void fold(const Words &stored, int i, uint32_t word) {
    stored[i] |= word;
  }

  template <typename Half>
  static QK_HOST_DEVICE Pair lift(uint32_t word, int slot) {
    return lift_field<Half, kBits>(word, 4 * slot + kLowBit, landing_bit<Half>(slot) + kLowBit);
  }
};

struct Int2 : Integers<Codec::kInt2, 4> {
  template <typename Words>
  static QK_HOST_DEVICE uint32_t unfold(const Words &stored, int i) {
    return stored[i / 2] >> 2 * (i % 2);
  }

  template <typename Words>
  static QK_HOST_DEVICE void fold(const Words &stored, int i, uint32_t word) {
    stored[i / 2] |= word << 2 * (i % 2);
  }
};

// Every fourth word lies in the unused bits of the three before it. Those are the low bits, since
// shifts to the left can run as multiplications, on a pipe that has less to do.
struct Int3 : Integers<Codec::kInt3, 4, 1> {
  static constexpr uint32_t kUnused = 0x11111111;

  template <typename Words>
  static QK_HOST_DEVICE uint32_t unfold(const Words &stored, int i) {
    const int first = i / 4 * 3;
    if (i % 4 < 3) {
      return stored[first + i % 4];
    }
    return blend(kUnused << 3, stored[first + 2] << 3,
                 blend(kUnused << 2, stored[first + 1] << 2, stored[first] << 1));
  }

  template <typename Words>
  static QK_HOST_DEVICE void fold(const Words &stored, int i, uint32_t word) {
    const int first = i / 4 * 3;
    if (i % 4 < 3) {
      stored[first + i % 4] |= word;
      return;
    }
    for (int bit = 0; bit < 3; ++bit) {
      stored[first + bit] |= word >> (bit + 1) & kUnused;
    }
  }
};

struct Int4 : Integers<Codec::kInt4, 4> {};

struct Int8 : Integers<Codec::kInt8, 8> {
  template <typename Half>
  static QK_HOST_DEVICE Pair lift(uint32_t word, int slot) {
    if constexpr (kIsFloat16<Half>) {
      return lift_field<Half, 8>(word, 8 * slot, 0);
    } else {
      // The mantissa has room for seven bits. The eighth lands in an exponent, choosing between
      // 256 and 128, and the difference is code - 128.
      return subtract<Half>(lift_field<Half, 7>(word, 8 * slot, 0),
                            splice(word >> 8 * slot, both(0x0080), both(0x4380)));
    }
  }
};

QK_HOST_DEVICE constexpr uint32_t middle_zeros(int bits) { return middle_code(bits) * 0x0101U; }

// Gives code - zero.
template <typename Codec, typename Half>
struct IntegerDecoder {
  static constexpr float kUnit = 1;

  QK_HOST_DEVICE IntegerDecoder() { set_zeros(middle_zeros(Codec::kBits)); }

  // The zero points of the lane's two rows, in the low and the high byte.
  QK_HOST_DEVICE void set_zeros(uint32_t zeros) {
    // As codes in slots 0 and 1.
    const uint32_t word = both((zeros | zeros >> (8 - Codec::kSlotBits)) << Codec::kLowBit);
    lifted_zeros[0] = Codec::template lift<Half>(word, 0);
    lifted_zeros[1] = Codec::template lift<Half>(word, 1);
  }

  template <typename Words>
  [[nodiscard]] QK_HOST_DEVICE Fragment decode(const Words &stored, int step,
                                               int /*plane*/ = 0) const {
    constexpr int kStepWords = 4 / Codec::kSlots;
    Fragment fragment{};
    for (int i = 0; i < 4; ++i) {
      const uint32_t word = Codec::unfold(stored, step * kStepWords + i / Codec::kSlots);
      fragment.pairs[i] =
          subtract<Half>(Codec::template lift<Half>(word, i % Codec::kSlots), lifted_zeros[i % 2]);
    }
    return fragment;
  }

  Pair lifted_zeros[2];  // of the even and the odd row
};

}  // namespace qk::cuda
