// The dot products of int8_kernel.h in 256 bits.
#pragma once

#include <immintrin.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "lib/cpu/simd/column.h"
#include "lib/cpu/slice_product.h"

namespace qk::cpu {

// vpmaddubsw adds two products in 16 bits, where they saturate. Codes of x are within +-127.
struct Avx2Dot {
  using Ints = int32_t __attribute__((vector_size(32)));

  template <int kBits, typename Words, size_t kQuads>
  static Ints of(const std::array<Words, kQuads> &quads, const Int8Group &group, int32_t start) {
    // How many such pairs 16 bits can hold. Whole bytes need to be signed for even one.
    constexpr size_t kPairs =
        kBits == 8 ? 1 : std::min<size_t>(kQuads, INT16_MAX / (2 * 127 * ((1 << kBits) - 1)));
    Ints sum = Ints{} + (kBits == 8 ? 0 : start);
    __m256i pairs{};
    QK_UNROLL
    for (size_t i = 0; i < kQuads; ++i) {
      auto w = __m256i(quads[i]);
      auto x = __m256i(Words{} + group.quads[i]);
      if constexpr (kBits == 8) {
        const auto centred = __m256i(quads[i] ^ 0x80808080);
        w = _mm256_abs_epi8(centred);
        x = _mm256_sign_epi8(x, centred);
      }
      pairs = _mm256_add_epi16(pairs, _mm256_maddubs_epi16(w, x));
      if ((i + 1) % kPairs == 0) {
        sum += Ints(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
        pairs = __m256i{};
      }
    }
    return sum;
  }
};

// In assembly, since the intrinsic would need all the templates again, under another pragma.
struct AvxVnniDot {
  template <int kBits, typename Words, size_t kQuads>
  static Avx2Dot::Ints of(const std::array<Words, kQuads> &quads, const Int8Group &group,
                          int32_t start) {
    auto sum = Avx2Dot::Ints{} + start;
    QK_UNROLL
    for (size_t i = 0; i < kQuads; ++i) {
      asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(quads[i]), "x"(Words{} + group.quads[i]));
    }
    return sum;
  }
};

}  // namespace qk::cpu
