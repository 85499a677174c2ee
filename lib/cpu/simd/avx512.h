// The instruction set of AVX-512 F and BW, in which a column of a strip is one register.
#pragma once

#ifdef __x86_64__

#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // in GCC 12's own intrinsics
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif

#include "lib/cpu/simd/before_target.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx512bw,fma,f16c"))), \
                             apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx512f,avx512bw,fma,f16c")
#endif

#include "lib/cpu/simd/instantiate.h"

namespace qk::cpu {

struct Avx512 {
  static constexpr int kLanes = 16;
  static constexpr int kDirectRows = 4;
  static constexpr int kBlockedRows = 12;
  static constexpr int kBlockedStrips = 2;
  static constexpr int kBagRegisters = 16;
  using Floats = float __attribute__((vector_size(64)));
  using Words = uint32_t __attribute__((vector_size(64)));
  using Ints = int32_t __attribute__((vector_size(64)));

  static const KernelSet &narrower_kernels() { return kAvx2Kernels; }

  static Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

  static Floats load_bytes(const uint8_t *source) {
    return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(load_vector<__m128i>(source)));
  }
  static Ints load_signed_bytes(const uint8_t *source) {
    return Ints(_mm512_cvtepi8_epi32(load_vector<__m128i>(source)));
  }
  static Floats load_bfloat16(const uint16_t *source) {
    return Floats(Words(_mm512_cvtepu16_epi32(load_vector<__m256i>(source))) << 16);
  }
  static Floats load_float16(const uint16_t *source) {
    return _mm512_cvtph_ps(load_vector<__m256i>(source));
  }
  static Affine load_affine16(const uint8_t *source) {
    const __m128 pair = _mm_cvtph_ps(_mm_cvtsi32_si128(load_unaligned<int>(source)));
    return {pair[0], pair[1]};
  }

  static void store_float16(const float *source, uint16_t *destination) {
    store_vector(_mm512_cvtps_ph(_mm512_loadu_ps(source), _MM_FROUND_TO_NEAREST_INT), destination);
  }

  static Words look_up(const uint32_t *table, Words indices) {
    return Words(_mm512_i32gather_epi32(__m512i(indices), table, sizeof *table));
  }

  template <typename Vector>
  static Vector pick(Vector table, Words indices) {
    return Vector(_mm512_permutexvar_epi32(__m512i(indices), __m512i(table)));
  }

  static Words repeat(uint64_t pair) {
    return Words(_mm512_set1_epi64(static_cast<int64_t>(pair)));
  }
  static Words repeat_half(const uint32_t *source) {
    return Words(_mm512_broadcast_i64x4(load_vector<__m256i>(source)));
  }

  static std::array<Floats, 2> widen_halves(Words words) {
    const __m512i apart =
        _mm512_set_epi16(31, 29, 27, 25, 23, 21, 19, 17, 15, 13, 11, 9, 7, 5, 3, 1,  //
                         30, 28, 26, 24, 22, 20, 18, 16, 14, 12, 10, 8, 6, 4, 2, 0);
    const __m512i halves = _mm512_permutexvar_epi16(apart, __m512i(words));
    return {_mm512_cvtph_ps(_mm512_castsi512_si256(halves)),
            _mm512_cvtph_ps(_mm512_extracti64x4_epi64(halves, 1))};
  }

  // Four perfect shuffles.
  static void transpose(std::array<Floats, kLanes> &rows) {
    const Words zip{0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    QK_UNROLL
    for (int round = 0; round < 4; ++round) {
      const std::array<Floats, kLanes> before = rows;
      QK_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        rows[i] =
            _mm512_permutex2var_ps(before[i / 2], __m512i(zip + i % 2 * 8), before[i / 2 + 8]);
      }
    }
  }
};

// For int8_kernel.h. In assembly, as AvxVnniDot is.
struct Avx512VnniDot {
  template <int kBits, size_t kQuads>
  static Avx512::Ints of(const std::array<Avx512::Words, kQuads> &quads, const Int8Group &group,
                         int32_t start) {
    auto sum = Avx512::Ints{} + start;
    QK_UNROLL
    for (size_t i = 0; i < kQuads; ++i) {
      asm("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(sum) : "v"(quads[i]), "m"(group.quads[i]));
    }
    return sum;
  }
};

}  // namespace qk::cpu

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

#endif
