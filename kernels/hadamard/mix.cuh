// The product by H, on tensor cores: even at order 28, it would be most of the kernel's arithmetic.
//
// H is operand A, exactly. A float of the fold is operand B twice, as its 11 leading bits and as
// the rest, which keeps 21 of its 24.
#pragma once

#include "kernels/hadamard/fold.cuh"
#include "kernels/ptx/bits.cuh"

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

__device__ __forceinline__ float leading_bits(float value) {
  return bit_cast<float>(bit_cast<uint32_t>(value) & ~0x1fffU);
}

// 1 or, if the bit is set, -1.
__device__ __forceinline__ uint32_t sign_at(uint32_t bits, unsigned bit) {
  return splice(bits << (31 - bit), 0x80000000, bit_cast<uint32_t>(1.0F));
}

// One line of the result, in some tiles from `first_piece` on. The whole warp calls this, and
// runs[i] is run lane % 4 of that line in piece first_piece + lane / 4 + 8 * i.
//
// Product j takes element j of each of the line's eight quads, so a lane loads whole quads, and its
// sums of all four products are a run.
template <int kTiles>
__device__ __forceinline__ void mix(Run (&runs)[2 * kTiles], const Fold &fold,
                                    const uint32_t *signs, unsigned order, unsigned first_piece,
                                    unsigned line) {
  constexpr int kRowBytes = sizeof(hadamard::Signs::rows[0]);
  const unsigned group = threadIdx.x % kWarpSize / 4;
  const unsigned member = threadIdx.x % 4;
  const auto *bytes = reinterpret_cast<const uint8_t *>(signs) + (first_piece + group) * kRowBytes;
  const float4 *quads = fold.quad(member, line * kLine / 4 + group);
  float sums[kTiles][4][4] = {};

  const auto add_pieces = [&](float4 low, float4 high) {
    const float2 b[] = {{low.x, high.x}, {low.y, high.y}, {low.z, high.z}, {low.w, high.w}};
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const uint32_t upper = bytes[tile * kTilePieces * kRowBytes];
      const uint32_t lower = bytes[(tile * kTilePieces + 8) * kRowBytes];
      const uint32_t a[] = {sign_at(upper, member), sign_at(lower, member),
                            sign_at(upper, member + 4), sign_at(lower, member + 4)};
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        multiply_add_tf32(sums[tile][j], a, leading_bits(b[j].x), leading_bits(b[j].y));
      }
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        multiply_add_tf32(sums[tile][j], a, b[j].x - leading_bits(b[j].x),
                          b[j].y - leading_bits(b[j].y));
      }
    }
  };
#pragma unroll 1
  for (unsigned step = 0; step < order / 8; ++step, ++bytes, quads += 8 * fold.pitch()) {
    add_pieces(quads[0], quads[4 * fold.pitch()]);
  }
  add_pieces(quads[0], {});  // every order is four times an odd number

#pragma unroll
  for (int run = 0; run < 2 * kTiles; ++run) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      runs[run].at[i] = sums[run / 2][i % 4][run % 2 * 2 + i / 4];
    }
  }
}

}  // namespace qk::cuda::transform
