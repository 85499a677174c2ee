// From the bits of a tile to the exact integers code - zero, as 16-bit floats.
//
// There is no conversion instruction in this. Writing a code into the low mantissa bits of a large
// constant C gives the float C + code, two at a time; a codec's lift() does that. Subtracting the
// lifted zero point then removes C exactly, before anything is multiplied.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "kernels/tile_layout.h"

namespace qk::cuda {

// Two 16-bit floats in a register.
using Pair = uint32_t;

template <typename Half>
inline constexpr bool kIsFloat16 = std::is_same_v<Half, __half>;

template <typename Half>
inline constexpr DType kTypeOf = kIsFloat16<Half> ? DType::kFloat16 : DType::kBFloat16;

template <typename Half>
using Half2 = std::conditional_t<kIsFloat16<Half>, __half2, __nv_bfloat162>;

QK_HOST_DEVICE constexpr Pair both(uint32_t half) { return half * 0x00010001U; }

template <typename Half>
QK_HOST_DEVICE Pair subtract(Pair a, Pair b) {
  return bit_cast<Pair>(__hsub2(bit_cast<Half2<Half>>(a), bit_cast<Half2<Half>>(b)));
}

template <typename Half>
__device__ __forceinline__ Pair narrow(float low, float high) {
  if constexpr (kIsFloat16<Half>) {
    return bit_cast<Pair>(__floats2half2_rn(low, high));
  } else {
    return bit_cast<Pair>(__floats2bfloat162_rn(low, high));
  }
}

__device__ __forceinline__ float2 widen(Pair pair, DType type) {
  return type == DType::kFloat16
             ? __half22float2(bit_cast<__half2>(pair))
             : float2{bit_cast<float>(pair << 16), bit_cast<float>(pair & ~0xffffU)};
}

// (bits & mask) ^ constant. Left to itself, the compiler spends two instructions on two literals.
QK_HOST_DEVICE Pair splice(uint32_t bits, uint32_t mask, uint32_t constant) {
#ifdef __CUDA_ARCH__
  Pair result;
  asm("lop3.b32 %0, %1, %2, %3, (0xf0 & 0xcc) ^ 0xaa;"
      : "=r"(result)
      : "r"(bits), "r"(mask), "r"(constant));
  return result;
#else
  return (bits & mask) ^ constant;
#endif
}

// In each codec, `slot` counts the pairs of a word. C may depend on its parity, that is on the row.

struct Int4 {
  static constexpr Codec kCodec = Codec::kInt4;
  static constexpr int kBits = 4;

  template <typename Half>
  static QK_HOST_DEVICE Pair lift(uint32_t word, int slot) {
    if constexpr (kIsFloat16<Half>) {
      // The second nibble counts ones under C = 64, so it needs no shift of its own.
      const uint32_t byte = word >> 8 * (slot / 2);
      return slot % 2 == 0 ? splice(byte, both(0x000f), both(0x6400))   // 1024
                           : splice(byte, both(0x00f0), both(0x5400));  // 64
    } else {
      return splice(word >> 4 * slot, both(0x000f), both(0x4300));  // 128
    }
  }
};

struct Int8 {
  static constexpr Codec kCodec = Codec::kInt8;
  static constexpr int kBits = 8;

  template <typename Half>
  static QK_HOST_DEVICE Pair lift(uint32_t word, int slot) {
    const uint32_t byte = word >> 8 * slot;
    if constexpr (kIsFloat16<Half>) {
      return splice(byte, both(0x00ff), both(0x6400));  // 1024
    } else {
      // The mantissa has room for seven bits. The eighth lands in an exponent, choosing between
      // 256 and 128, and the difference is code - 128.
      return subtract<Half>(splice(byte, both(0x007f), both(0x4300)),
                            splice(byte, both(0x0080), both(0x4380)));
    }
  }
};

// A lane's registers of a 16 x 16 A operand. Even ones hold its even row, odd ones its odd row.
struct Fragment {
  Pair pairs[4];
};

// A lane's codes of one tile.
template <typename Codec>
struct LaneCodes {
  static constexpr int kChunks = tile_bytes(Codec::kBits) / kChunkBytes;
  uint32_t words[4 * kChunks];

  // From the lane's bytes of the tile's first chunk.
  QK_HOST_DEVICE void load(const uint8_t *first) {
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const uint4 four = *reinterpret_cast<const uint4 *>(first + chunk * kChunkBytes);
      memcpy(&words[4 * chunk], &four, sizeof four);
    }
  }
};

QK_HOST_DEVICE constexpr uint32_t middle_zeros(int bits) { return middle_code(bits) * 0x0101U; }

// Decodes the steps of one span.
template <typename Codec, typename Half>
class Decoder {
 public:
  // The zero points of the lane's two rows, in the low and the high byte.
  QK_HOST_DEVICE explicit Decoder(uint32_t zeros = middle_zeros(Codec::kBits)) {
    const uint32_t word = both(zeros | zeros >> (8 - Codec::kBits));  // as codes in slots 0 and 1
    lifted_zeros_[0] = Codec::template lift<Half>(word, 0);
    lifted_zeros_[1] = Codec::template lift<Half>(word, 1);
  }

  // `step` must be known at compile time, or the codes leave their registers.
  [[nodiscard]] QK_HOST_DEVICE Fragment decode(const LaneCodes<Codec> &codes, int step) const {
    constexpr int kSlots = 16 / Codec::kBits;
    Fragment fragment{};
    for (int i = 0; i < 4; ++i) {
      const int pair = 4 * step + i;
      const Pair lifted = Codec::template lift<Half>(codes.words[pair / kSlots], pair % kSlots);
      fragment.pairs[i] = subtract<Half>(lifted, lifted_zeros_[i % 2]);
    }
    return fragment;
  }

 private:
  Pair lifted_zeros_[2];
};

}  // namespace qk::cuda
