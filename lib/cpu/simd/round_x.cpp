// The largest magnitude of a group becomes 127. A NaN or an infinity becomes the group's scale.

#include "lib/cpu/simd/round_x.h"

#ifdef __x86_64__

#include <immintrin.h>

#include <algorithm>
#include <array>

#define QK_AVX2 [[gnu::target("avx2,fma")]]

namespace qk::cpu {
namespace {

constexpr int kLanes = 8;
constexpr float kLargestCode = 127;
constexpr float kLeastLargest = 0x1p-120F;  // kLargestCode over anything less would overflow

using ByteOrder = std::array<uint8_t, kStepColumns>;

constexpr auto kOrders = [] {
  std::array<ByteOrder, 9> orders{};
  for (int bits = 2; bits <= 8; ++bits) {
    for (int i = 0; i < kStepColumns; ++i) {
      orders[bits][i] = static_cast<uint8_t>(quad_column(bits, i / 4, i % 4));
    }
  }
  return orders;
}();

// Magnitudes are compared as integers, among which NaNs are the largest.
QK_AVX2 float largest_lane(__m256i magnitudes) {
  __m128i most =
      _mm_max_epi32(_mm256_castsi256_si128(magnitudes), _mm256_extracti128_si256(magnitudes, 1));
  most = _mm_max_epi32(most, _mm_shuffle_epi32(most, 0x4e));
  return _mm_cvtss_f32(_mm_castsi128_ps(_mm_max_epi32(most, _mm_shuffle_epi32(most, 0xb1))));
}

QK_AVX2 __m128i sum_of_lanes(__m256i lanes) {
  __m128i sum = _mm_add_epi32(_mm256_castsi256_si128(lanes), _mm256_extracti128_si256(lanes, 1));
  sum = _mm_add_epi32(sum, _mm_shuffle_epi32(sum, 0x4e));
  return _mm_add_epi32(sum, _mm_shuffle_epi32(sum, 0xb1));
}

template <int kColumns>
QK_AVX2 float largest_of(const float *x) {
  __m256i magnitudes = _mm256_setzero_si256();
  for (int i = 0; i < kColumns; i += kLanes) {
    const __m256i bits = _mm256_castps_si256(_mm256_loadu_ps(x + i));
    magnitudes = _mm256_max_epi32(magnitudes, _mm256_and_si256(bits, _mm256_set1_epi32(INT32_MAX)));
  }
  return largest_lane(magnitudes);
}

// `group.scale` arrives as the largest magnitude.
template <int kColumns>
QK_AVX2 void round_group(const float *x, __m256i order, int zero, Int8Group &group) {
  const float largest = std::max(group.scale, kLeastLargest);
  const __m256 factor = _mm256_set1_ps(kLargestCode / largest);
  __m256i codes[Int8Group::kMaxColumns / kLanes]{};
  for (int i = 0; i < kColumns; i += kLanes) {
    codes[i / kLanes] = _mm256_cvtps_epi32(_mm256_mul_ps(_mm256_loadu_ps(x + i), factor));
  }
  // Packing works within each half of a register, which the permutation undoes.
  const __m256i mixed = _mm256_packs_epi16(_mm256_packs_epi32(codes[0], codes[1]),
                                           _mm256_packs_epi32(codes[2], codes[3]));
  // A caller's rounding mode may have made 128 or -128 of the largest.
  const __m256i bytes =
      _mm256_max_epi8(_mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)),
                      _mm256_set1_epi8(-127));
  _mm256_storeu_si256(reinterpret_cast<__m256i_u *>(&group.quads),
                      _mm256_shuffle_epi8(bytes, order));
  const __m128i sum = sum_of_lanes(
      _mm256_madd_epi16(_mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes), _mm256_set1_epi16(1)));
  group.scale = group.scale == 0 ? 0 : largest * (1 / kLargestCode);  // a subnormal would be slow
  group.sum = group.scale * _mm_cvtss_f32(_mm_cvtepi32_ps(sum));
  group.start = -zero * _mm_cvtsi128_si32(sum);
}

// Two passes, since the chain of one would be too long for groups to overlap.
template <int kColumns>
QK_AVX2 void round_groups(const float *x, int64_t count, const Strips &weights, Int8Group *groups,
                          int64_t stride) {
  const __m256i order = _mm256_broadcastsi128_si256(
      _mm_loadu_si128(reinterpret_cast<const __m128i_u *>(&kOrders[weights.bits])));
  const int zero = int8_zero(weights);
  for (int64_t i = 0; i < count; ++i) {
    groups[i * stride].scale = largest_of<kColumns>(x + i * kColumns);
  }
  for (int64_t i = 0; i < count; ++i) {
    round_group<kColumns>(x + i * kColumns, order, zero, groups[i * stride]);
  }
}

}  // namespace

void avx2_round_x(const float *x, int64_t count, const Strips &weights, Int8Group *groups,
                  int64_t stride) {
  constexpr int kLong = Int8Group::kMaxColumns;
  const int64_t long_groups = int8_group_columns(weights.format) == kLong ? count / kLong : 0;
  const int64_t done = long_groups * kLong;
  round_groups<kLong>(x, long_groups, weights, groups, stride);
  round_groups<kStepColumns>(x + done, (count - done) / kStepColumns, weights,
                             groups + long_groups * stride, stride);
}

}  // namespace qk::cpu

#endif
