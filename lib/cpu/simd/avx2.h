// The instruction set of AVX2, FMA and F16C.
//
// A pragma enables those, not a compiler flag: under a flag, a file's copies of shared inline
// functions would use them too, and the linker may pick such a copy for the whole library. So every
// header that the templates need is included before the pragma.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "lib/core/formats/e8p.h"
#include "lib/cpu/embedding/row_window.h"
#include "lib/cpu/kernel_set.h"

#ifdef __x86_64__

#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma,f16c")
#endif

#include "lib/cpu/simd/instantiate.h"

namespace qk::cpu {

struct Avx2 {
  static constexpr const char *kName = "avx2";
  static constexpr int kLanes = 8;
  static constexpr int kDirectRows = 4;
  static constexpr int kBlockedRows = 6;
  static constexpr int kBagRegisters = 8;
  using Floats = float __attribute__((vector_size(32)));
  using Words = uint32_t __attribute__((vector_size(32)));

  static Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

  static Floats load_bytes(const uint8_t *source) {
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(source)));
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

  static constexpr auto wider_bag_kernel = avx512_bag_kernel;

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
