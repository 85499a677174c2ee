// The product by H, on tensor cores: even at order 28, it would be most of the kernel's arithmetic.
//
// H is operand A, exactly. A float of the fold is operand B twice, as its 11 leading bits and as
// the rest, which keeps 21 of its 24.
#pragma once

#include "kernels/hadamard/fold.cuh"

namespace qk::cuda::transform {

// sums[16 x 8] += a[16 x 8] * b[8 x 8], of which the low 13 bits are ignored. With g = lane / 4 and
// t = lane % 4, a holds (g, t), (g + 8, t), (g, t + 4) and (g + 8, t + 4), b holds (t, g) and
// (t + 4, g), and sums (g, 2t), (g, 2t + 1), and the same of row g + 8.
__device__ __forceinline__ void multiply_add_tf32(float (&sums)[4], const uint32_t (&a)[4],
                                                  float b_low, float b_high) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(bit_cast<uint32_t>(b_low)),
        "r"(bit_cast<uint32_t>(b_high)));
}

__device__ __forceinline__ float beyond_tf32(float value) {
  return value - bit_cast<float>(bit_cast<uint32_t>(value) & ~0x1fffU);
}

// 1 or, if the bit is set, -1.
__device__ __forceinline__ uint32_t sign_at(uint32_t bits, int bit) {
  return splice(bits << (31 - bit), 0x80000000, bit_cast<uint32_t>(1.0F));
}

// Run lane % 4 of a line, in the pieces lane / 4 and lane / 4 + 8 of sixteen.
struct MixedRuns {
  Run upper;
  Run lower;
};

// One line of sixteen pieces of the result. The whole warp calls this.
//
// Product j takes element j of each of the line's eight quads, so a lane loads whole quads, and its
// sums of all four products are a run.
__device__ __forceinline__ MixedRuns mix(const Fold &fold, const uint32_t *signs, int order,
                                         int first_piece, int line) {
  constexpr int kRowWords = hadamard::Signs::kRowWords;
  const int group = threadIdx.x % kWarpSize / 4;
  const int member = threadIdx.x % 4;
  const uint32_t *row = signs + (first_piece + group) * kRowWords;
  const int quad = line * kLine / 4 + group;
  float sums[4][4] = {};
#pragma unroll 2
  for (int piece = member; piece < order; piece += 8) {  // orders are multiples of 4
    const uint32_t upper = row[piece / 32] >> piece % 32;
    const uint32_t lower = row[8 * kRowWords + piece / 32] >> piece % 32;
    const uint32_t a[] = {sign_at(upper, 0), sign_at(lower, 0), sign_at(upper, 4),
                          sign_at(lower, 4)};
    const float4 low = fold.quad(piece, quad);
    const float4 high = piece + 4 < order ? fold.quad(piece + 4, quad) : float4{};
    const float2 b[] = {{low.x, high.x}, {low.y, high.y}, {low.z, high.z}, {low.w, high.w}};
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      multiply_add_tf32(sums[j], a, beyond_tf32(b[j].x), beyond_tf32(b[j].y));
      multiply_add_tf32(sums[j], a, b[j].x, b[j].y);
    }
  }
  MixedRuns runs;
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    runs.upper.at[i] = sums[i % 4][i / 4];
    runs.lower.at[i] = sums[i % 4][2 + i / 4];
  }
  return runs;
}

}  // namespace qk::cuda::transform
