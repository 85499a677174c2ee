// Warp-wide matrix instructions. Every lane of the warp must call them together.
#pragma once

#include "kernels/ptx/copy.cuh"
#include "kernels/ptx/pair.cuh"

namespace qk::cuda {

// Loads four 8 x 8 matrices of 16-bit values. Lane l names row l % 8 of matrix l / 8 (16 aligned
// bytes of shared memory), and gets columns 2 * (l % 4) + {0, 1} of row l / 4 of each.
__device__ __forceinline__ void load_matrices(Pair (&pairs)[4], const void *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
               : "r"(shared_address(row))
               : "memory");
}

// Transposes an 8 x 8 matrix that the lanes hold as load_matrices() gives it.
__device__ __forceinline__ Pair transpose_matrix(Pair pair) {
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// The same for floats, as their low halves and their high halves.
__device__ __forceinline__ float2 transpose_matrix(float2 values) {
  const auto [first, second] = bit_cast<uint2>(values);
  const Pair low = transpose_matrix(__byte_perm(first, second, 0x5410));
  const Pair high = transpose_matrix(__byte_perm(first, second, 0x7632));
  return bit_cast<float2>(uint2{__byte_perm(low, high, 0x5410), __byte_perm(low, high, 0x7632)});
}

// sums[16 x 8] += a[16 x 16] * b[16 x 8]. Lane l has columns 2 * (l % 4) + {0, 1} of row l / 4 in
// sums[0] and sums[1], and of the row 8 below in sums[2] and sums[3].
template <typename Half>
__device__ __forceinline__ void multiply_add(float (&sums)[4], const Fragment &a, Pair b_low,
                                             Pair b_high) {
#define QK_MMA(type)                                                                    \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                            \
      ".f32 "                                                                           \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                 \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                      \
      : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "r"(b_low), \
        "r"(b_high))
  if constexpr (kIsFloat16<Half>) {
    QK_MMA("f16");
  } else {
    QK_MMA("bf16");
  }
#undef QK_MMA
}

// The same for int8, with 32 columns of a.
__device__ __forceinline__ void multiply_add(int32_t (&sums)[4], const Fragment &a, uint32_t b_low,
                                             uint32_t b_high) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "r"(b_low),
        "r"(b_high));
}

}  // namespace qk::cuda
