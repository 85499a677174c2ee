// Two 16-bit floats in a register, and the operands of the tensor cores that are made of them.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "lib/core/dtype.h"

namespace qk::cuda {

using Pair = uint32_t;

// Names E4M3 as the type of an operand.
struct Fp8;

// A lane's registers of an A operand of 16 rows by 32 bytes. Even ones hold its even row, odd ones
// its odd row.
struct Fragment {
  Pair pairs[4];
};

template <typename Half>
inline constexpr bool kIsFloat16 = std::is_same_v<Half, __half>;

template <typename Half>
inline constexpr DType kTypeOf = kIsFloat16<Half> ? DType::kFloat16 : DType::kBFloat16;

template <typename Half>
using Half2 = std::conditional_t<kIsFloat16<Half>, __half2, __nv_bfloat162>;

QK_HOST_DEVICE constexpr Pair both(uint32_t half) { return half * 0x00010001U; }

template <typename Half>
QK_HOST_DEVICE Pair subtract(Pair a, Pair b) {
  return bit_cast<Pair>(__hsub2(bit_cast<Half2<Half>>(a), bit_cast<Half2<Half>>(b)));
}

template <typename Half>
QK_HOST_DEVICE Pair times(Pair a, Pair b) {
  return bit_cast<Pair>(__hmul2(bit_cast<Half2<Half>>(a), bit_cast<Half2<Half>>(b)));
}

__device__ __forceinline__ float2 plus(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
__device__ __forceinline__ float4 plus(float4 a, float4 b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}
__device__ __forceinline__ float2 times(float2 a, float2 b) { return {a.x * b.x, a.y * b.y}; }

template <typename Half>
__device__ __forceinline__ Pair times_plus(Pair a, Pair b, Pair c) {
  return bit_cast<Pair>(
      __hfma2(bit_cast<Half2<Half>>(a), bit_cast<Half2<Half>>(b), bit_cast<Half2<Half>>(c)));
}

template <typename Half>
__device__ __forceinline__ Pair narrow(float low, float high) {
  if constexpr (kIsFloat16<Half>) {
    return bit_cast<Pair>(__floats2half2_rn(low, high));
  } else {
    return bit_cast<Pair>(__floats2bfloat162_rn(low, high));
  }
}

template <typename Half>
__device__ __forceinline__ uint4 narrow_run(const float (&values)[8]) {
  return {narrow<Half>(values[0], values[1]), narrow<Half>(values[2], values[3]),
          narrow<Half>(values[4], values[5]), narrow<Half>(values[6], values[7])};
}

__device__ __forceinline__ float2 widen(Pair pair, DType type) {
  return type == DType::kFloat16
             ? __half22float2(bit_cast<__half2>(pair))
             : float2{bit_cast<float>(pair << 16), bit_cast<float>(pair & ~0xffffU)};
}

}  // namespace qk::cuda
