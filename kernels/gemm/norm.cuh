// The arithmetic of a norm, on runs of eight columns. It is all in float32, with the row's factor
// before the gain, so that no finite x overflows.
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

// Squares that underflow are nothing beside the least eps.
__device__ __forceinline__ float sum_of_squares(const FloatRun &run, float scale = 1) {
  float sum = 0;
#pragma unroll
  for (const float value : run.values) {
    sum = fmaf(value * scale, value * scale, sum);
  }
  return sum;
}

__device__ __forceinline__ float sum_over_warp(float value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    value += __shfl_xor_sync(~0U, value, distance);
  }
  return value;
}

// By a whole warp, from the sum of a row's squares. If that overflowed, it reads the row again:
// run_at(i) gives one of its runs.
template <typename RunAt>
__device__ __forceinline__ float norm_factor(const Norm &norm, float sum, int runs, RunAt run_at) {
  constexpr float kSmall = 0x1p-80F;
  const float mean = fmaf(sum, norm.inverse_columns, norm.eps);
  if (__builtin_expect(!isinf(mean), 1)) {
    return rsqrtf(mean);
  }
  sum = 0;
#pragma unroll 1
  for (auto run = static_cast<int>(threadIdx.x % kWarpSize); run < runs; run += kWarpSize) {
    sum += sum_of_squares(run_at(run), kSmall);
  }
  return rsqrtf(fmaf(sum_over_warp(sum), norm.inverse_columns, norm.eps * kSmall * kSmall)) *
         kSmall;
}

__device__ __forceinline__ FloatRun normalized(FloatRun run, float factor, const FloatRun &gains) {
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    run.values[i] = run.values[i] * factor * gains.values[i];
  }
  return run;
}

}  // namespace qk::cuda
