// Embedding rows, 32 bits at a time: from the table to floats, and from floats to y.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/embedding/launch.h"

namespace qk::cuda::embedding {

// Loads go through L1, where popular rows then stay: otherwise every SM would queue
// for them at one slice of L2. Only the first `bytes` are sure to be the table's.
template <bool kWholeWords>
__device__ __forceinline__ uint32_t load_word(const uint8_t *from, int bytes = kWordBytes) {
  if constexpr (kWholeWords) {
    return *reinterpret_cast<const uint32_t *>(from);
  } else {
    uint32_t word = 0;
#pragma unroll
    for (int i = 0; i < kWordBytes; ++i) {
      word |= i < bytes ? uint32_t{from[i]} << 8 * i : 0;
    }
    return word;
  }
}

// The same format, in a form from which the compiler can work out most of a row's layout.
template <int kBits>
__device__ __forceinline__ RowFormat with_known_bits(const RowFormat &format) {
  return {format.dim, kBits, format.tbe};
}

// A row's scale and bias, times a sample's weight.
template <int kBits, bool kWholeWords>
__device__ __forceinline__ Affine load_affine(const uint8_t *row, const RowFormat &format,
                                              float weight) {
  if constexpr (kBits == 16) {
    return {weight, 0};
  }
  const uint8_t *from = row + format.affine_at();
  const uint32_t first = load_word<kWholeWords>(from);
  const bool is_float32 = format.affine_bytes() > kWordBytes;
  const uint32_t second = is_float32 ? load_word<kWholeWords>(from + kWordBytes) : 0;
  const float2 stored = is_float32 ? float2{__uint_as_float(first), __uint_as_float(second)}
                                   : __half22float2(bit_cast<__half2>(first));
  return {stored.x * weight, stored.y * weight};
}

// A field is set into the mantissa of a power of two whose last place there is 1, and the power is
// then subtracted. That is exact, and four times as fast as a conversion.
template <int kBits>
__device__ __forceinline__ float code_of(uint32_t word, int column) {
  const uint32_t half = column * kBits < 16 ? word : word >> 16;
  if constexpr (kBits == 16) {
    return __half2float(__ushort_as_half(half));
  } else {
    const int shift = column * kBits % 16;
    const uint32_t power = (127 + 23 - shift) << 23;
    uint32_t planted;
    // (half & mask) | power. Left to itself, the compiler takes two instructions.
    asm("lop3.b32 %0, %1, %2, %3, 0xea;"
        : "=r"(planted)
        : "r"(half), "r"(((1U << kBits) - 1) << shift), "r"(power));
    return __uint_as_float(planted) - __uint_as_float(power);
  }
}

// Stores the first `count` values, which may be more than there are, in as few pieces as it can.
template <typename Element, int kCount>
__device__ __forceinline__ void store_as(Element *to, const float (&values)[kCount], int count) {
  constexpr int kPiece = kCount * sizeof(Element) < 16 ? kCount : 16 / sizeof(Element);
  struct alignas(kPiece * sizeof(Element)) Piece {
    Element elements[kPiece];
  };
  if (count >= kCount && reinterpret_cast<uintptr_t>(to) % sizeof(Piece) == 0) {
#pragma unroll
    for (int first = 0; first < kCount; first += kPiece) {
      Piece piece;
#pragma unroll
      for (int i = 0; i < kPiece; ++i) {
        piece.elements[i] = static_cast<Element>(values[first + i]);
      }
      *reinterpret_cast<Piece *>(to + first) = piece;
    }
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i < count) {
        to[i] = static_cast<Element>(values[i]);
      }
    }
  }
}

// Stores those of the values, from the feature's `column` on, that lie within its row.
template <int kCount>
__device__ __forceinline__ void store_columns(const Matrix &y, const Feature &feature, int64_t row,
                                              int column, const float (&values)[kCount]) {
  const int64_t at = row * y.row_stride + (feature.first_column + column);
  const int count = feature.table.format.dim - column;
  if (y.type == DType::kFloat32) {
    store_as(static_cast<float *>(y.data) + at, values, count);
  } else if (y.type == DType::kFloat16) {
    store_as(static_cast<__half *>(y.data) + at, values, count);
  } else {
    store_as(static_cast<__nv_bfloat16 *>(y.data) + at, values, count);
  }
}

// Calls body.operator()<bits>().
template <typename Body>
__device__ __forceinline__ void with_bits(int bits, const Body &body) {
  if (bits == 4) {
    body.template operator()<4>();
  } else if (bits == 8) {
    body.template operator()<8>();
  } else if (bits == 2) {
    body.template operator()<2>();
  } else {
    body.template operator()<16>();
  }
}

}  // namespace qk::cuda::embedding
