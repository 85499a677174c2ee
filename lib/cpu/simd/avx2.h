// The instruction set of AVX2, FMA and F16C.
#pragma once

#ifdef __x86_64__

#include "lib/cpu/simd/before_target.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma,f16c")
#endif

#include "lib/cpu/simd/avx2_int8.h"
#include "lib/cpu/simd/instantiate.h"

namespace qk::cpu {

struct Avx2 {
  static constexpr int kLanes = 8;
  static constexpr int kDirectRows = 4;
  static constexpr int kBlockedRows = 6;
  static constexpr int kBlockedStrips = 1;
  static constexpr int kBagRegisters = 8;
  using Floats = float __attribute__((vector_size(32)));
  using Words = uint32_t __attribute__((vector_size(32)));
  using Ints = int32_t __attribute__((vector_size(32)));

  static Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

  static Floats load_bytes(const uint8_t *source) {
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(source)));
  }
  static Ints load_signed_bytes(const uint8_t *source) {
    return Ints(_mm256_cvtepi8_epi32(_mm_loadu_si64(source)));
  }
  static Floats load_bfloat16(const uint16_t *source) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_halves(source)), 16));
  }
  static Floats load_float16(const uint16_t *source) {
    return _mm256_cvtph_ps(load_halves(source));
  }
  static Affine load_affine16(const uint8_t *source) {
    const __m128 pair = _mm_cvtph_ps(_mm_cvtsi32_si128(load_unaligned<int>(source)));
    return {pair[0], pair[1]};
  }

  static void store_float16(const float *source, uint16_t *destination) {
    _mm_storeu_si128(reinterpret_cast<__m128i_u *>(destination),
                     _mm256_cvtps_ph(_mm256_loadu_ps(source), _MM_FROUND_TO_NEAREST_INT));
  }

  static Words look_up(const uint32_t *table, Words indices) {
    return reinterpret_cast<Words>(_mm256_i32gather_epi32(
        reinterpret_cast<const int *>(table), reinterpret_cast<__m256i>(indices), sizeof *table));
  }

  static Words pick(Words table, Words indices) {
    asm("" : "+x"(table));  // Zen 3 is far slower with a table in memory
    return Words(_mm256_permutevar8x32_epi32(__m256i(table), __m256i(indices)));
  }

  static std::array<Floats, 2> widen_halves(Words words) {
    const __m128i apart = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
    const __m256i halves = _mm256_permute4x64_epi64(
        _mm256_shuffle_epi8(__m256i(words), _mm256_broadcastsi128_si256(apart)), 0xd8);
    return {_mm256_cvtph_ps(_mm256_castsi256_si128(halves)),
            _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1))};
  }

  static Words look_up_bytes(const std::array<uint8_t, 16> &table, Words indices) {
    return Words(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_vector<__m128i>(&table)),
                                     __m256i(indices)));
  }
  static Words transpose_bytes(Words words) {
    const __m128i order = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return Words(_mm256_shuffle_epi8(__m256i(words), _mm256_broadcastsi128_si256(order)));
  }
  // Elements of kBytes from the first or the second half of each, in turns.
  template <int kBytes>
  static Words zip(Words first, Words second, int half) {
    const auto a = __m256i(first);
    const auto b = __m256i(second);
    if constexpr (kBytes == 1) {
      return Words(half == 0 ? _mm256_unpacklo_epi8(a, b) : _mm256_unpackhi_epi8(a, b));
    } else {
      return Words(half == 0 ? _mm256_unpacklo_epi16(a, b) : _mm256_unpackhi_epi16(a, b));
    }
  }

  // Three perfect shuffles: two within each half of the registers, and one of the halves.
  static void transpose(std::array<Floats, kLanes> &rows) {
    for (int round = 0; round < 2; ++round) {
      const std::array<Floats, kLanes> before = rows;
      QK_UNROLL
      for (int i = 0; i < kLanes; i += 2) {
        const int first = i / 4 * 4 + i % 4 / 2;
        rows[i] = _mm256_unpacklo_ps(before[first], before[first + 2]);
        rows[i + 1] = _mm256_unpackhi_ps(before[first], before[first + 2]);
      }
    }
    QK_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      const Floats upper = rows[i];
      rows[i] = _mm256_permute2f128_ps(upper, rows[i + 4], 0x20);
      rows[i + 4] = _mm256_permute2f128_ps(upper, rows[i + 4], 0x31);
    }
  }

  static __m128i load_halves(const uint16_t *source) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i_u *>(source));
  }
};

}  // namespace qk::cpu

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

#endif
