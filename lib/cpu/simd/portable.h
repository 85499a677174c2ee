// The instruction set of 128-bit vectors, which compilers turn into SSE2, NEON or scalar code.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "lib/cpu/simd/instantiate.h"

namespace qk::cpu {

struct Portable {
  static constexpr int kLanes = 4;
  static constexpr int kDirectRows = 2;
  static constexpr int kBlockedRows = 3;
  static constexpr int kBlockedStrips = 1;
  static constexpr int kBagRegisters = 8;
  using Floats = float __attribute__((vector_size(16)));
  using Words = uint32_t __attribute__((vector_size(16)));
  using Ints = int32_t __attribute__((vector_size(16)));

  static Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }

  static Floats load_bytes(const uint8_t *source) {
    return load_each(source, [](uint8_t byte) { return static_cast<float>(byte); });
  }
  static Ints load_signed_bytes(const uint8_t *source) {
    const auto *bytes = reinterpret_cast<const int8_t *>(source);
    return Ints{bytes[0], bytes[1], bytes[2], bytes[3]};
  }
  static Floats load_bfloat16(const uint16_t *source) {
    return load_each(source, bfloat16_to_float);
  }
  static Floats load_float16(const uint16_t *source) { return load_each(source, float16_to_float); }
  static Affine load_affine16(const uint8_t *source) {
    return {float16_to_float(load_unaligned<uint16_t>(source)),
            float16_to_float(load_unaligned<uint16_t>(source + 2))};
  }

  static void store_float16(const float *source, uint16_t *destination) {
    std::transform(source, source + kLanes, destination, float_to_float16);
  }

  static Words look_up(const uint32_t *table, Words indices) {
    return Words{table[indices[0]], table[indices[1]], table[indices[2]], table[indices[3]]};
  }

  static void transpose(std::array<Floats, kLanes> &rows) {
    const std::array<Floats, kLanes> before = rows;
    QK_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      rows[i] = Floats{before[0][i], before[1][i], before[2][i], before[3][i]};
    }
  }

  template <typename Element, typename Convert>
  static Floats load_each(const Element *source, const Convert &convert) {
    return Floats{convert(source[0]), convert(source[1]), convert(source[2]), convert(source[3])};
  }
};

}  // namespace qk::cpu
