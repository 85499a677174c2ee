// The arithmetic of a norm, on runs of eight columns. It is all in float32, with the row's factor
// before the gain, so that no finite x overflows. Only sums of squares need more range.
#pragma once

#include "kernels/gemm/norm.h"
#include "kernels/kernel.h"
#include "kernels/ptx/pair.cuh"

namespace qk::cuda {

struct FloatRun {
  float values[8];
};

// From an address that is aligned to 16 bytes.
__device__ __forceinline__ FloatRun load_run(const void *first, DType type) {
  const auto *pieces = static_cast<const uint4 *>(first);
  const uint4 piece = pieces[0];
  if (type == DType::kFloat32) {
    const uint4 both[] = {piece, pieces[1]};
    return bit_cast<FloatRun>(both);
  }
  if (type == DType::kFloat16) {
    const float2 pairs[] = {widen(piece.x, DType::kFloat16), widen(piece.y, DType::kFloat16),
                            widen(piece.z, DType::kFloat16), widen(piece.w, DType::kFloat16)};
    return bit_cast<FloatRun>(pairs);
  }
  const float2 pairs[] = {widen(piece.x, DType::kBFloat16), widen(piece.y, DType::kBFloat16),
                          widen(piece.z, DType::kBFloat16), widen(piece.w, DType::kBFloat16)};
  return bit_cast<FloatRun>(pairs);
}

// Of values that came from this type. Squares that underflow are nothing beside the least eps.
template <typename Element>
__device__ __forceinline__ double sum_of_squares(const FloatRun &run) {
  const auto sum_scaled = [&](float scale) {
    float sum = 0;
#pragma unroll
    for (const float value : run.values) {
      sum = fmaf(value * scale, value * scale, sum);
    }
    return sum;
  };
  const float sum = sum_scaled(1);
  if (!kIsFloat16<Element> && __builtin_expect(isinf(sum), 0)) {
    return sum_scaled(0x1p-80F) * 0x1p160;
  }
  return sum;
}

// By a whole warp. Each group of `lanes` neighbours, a power of two, gets its own sum.
__device__ __forceinline__ double sum_over_lanes(double value, int lanes = kWarpSize) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    if (distance < lanes) {
      value += __shfl_xor_sync(~0U, value, distance);
    }
  }
  return value;
}

// From the sum of a row's squares.
__device__ __forceinline__ float norm_factor(const Norm &norm, double sum) {
  return static_cast<float>(rsqrt(fma(sum, norm.inverse_columns, double{norm.eps})));
}

__device__ __forceinline__ FloatRun normalized(FloatRun run, float factor, const FloatRun &gains) {
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    run.values[i] = run.values[i] * factor * gains.values[i];
  }
  return run;
}

}  // namespace qk::cuda
