// Embedding bags for AVX-512, where fewer instructions a row let more cache misses overlap. The
// results have the bits of AVX2's. The order of includes matters as it does in avx2.cpp.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "lib/cpu/embedding/row_window.h"
#include "lib/cpu/kernel_set.h"

#ifdef __x86_64__

#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,fma,f16c"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx512f,fma,f16c")
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // in GCC 12's own intrinsics
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif

#include "lib/cpu/embedding/bag_kernel.h"

namespace qk::cpu {
namespace {

struct Avx512 {
  static constexpr int kLanes = 16;
  static constexpr int kBagRegisters = 16;
  using Floats = float __attribute__((vector_size(64)));
  using Words = uint32_t __attribute__((vector_size(64)));

  static Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

  static Floats pick(Floats table, Words lanes) {
    return _mm512_permutexvar_ps(reinterpret_cast<__m512i>(lanes), table);
  }
  static Words repeat(uint64_t pair) {
    return reinterpret_cast<Words>(_mm512_set1_epi64(static_cast<int64_t>(pair)));
  }

  static Floats load_bytes(const uint8_t *source) {
    return _mm512_cvtepi32_ps(
        _mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i_u *>(source))));
  }
  static Floats load_float16(const uint16_t *source) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i_u *>(source)));
  }
  static Affine load_affine16(const uint8_t *source) {
    const __m128 pair = _mm_cvtph_ps(_mm_cvtsi32_si128(load_unaligned<int>(source)));
    return {pair[0], pair[1]};
  }

  static void store_float16(const float *source, uint16_t *destination) {
    _mm256_storeu_si256(reinterpret_cast<__m256i_u *>(destination),
                        _mm512_cvtps_ph(_mm512_loadu_ps(source), _MM_FROUND_TO_NEAREST_INT));
  }
};

}  // namespace
}  // namespace qk::cpu

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

qk::cpu::BagKernel qk::cpu::avx512_bag_kernel(const RowFormat &format, Pooling pooling) {
  const bool usable = format.dim % Avx512::kLanes == 0 && __builtin_cpu_supports("avx512f");
  return usable ? bag_kernel<Avx512>(format, pooling) : nullptr;
}

#endif
