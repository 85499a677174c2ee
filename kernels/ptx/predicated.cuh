// Loads and stores under a predicate. The compiler would branch around each of them.
#pragma once

#include <cstdint>

#include "kernels/ptx/copy.cuh"

namespace qk::cuda {

__device__ __forceinline__ uint32_t load_or_zero(bool condition, const void *at) {
  uint32_t value = 0;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p ld.global.b32 %0, [%2]; }"
               : "+r"(value)
               : "r"(static_cast<int>(condition)), "l"(at)
               : "memory");
  return value;
}

__device__ __forceinline__ float4 load_shared_or_zero(bool condition, const float4 *at) {
  float4 values = {};
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %4, 0; @p ld.shared.v4.f32 {%0, %1, %2, %3}, [%5]; }"
               : "+f"(values.x), "+f"(values.y), "+f"(values.z), "+f"(values.w)
               : "r"(static_cast<int>(condition)), "r"(shared_address(at))
               : "memory");
  return values;
}

__device__ __forceinline__ void store_if(bool condition, void *at, uint32_t value) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.b32 [%1], %2; }" ::"r"(
                   static_cast<int>(condition)),
               "l"(at), "r"(value)
               : "memory");
}

__device__ __forceinline__ void store_if(bool condition, void *at, uint16_t value) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.b16 [%1], %2; }" ::"r"(
                   static_cast<int>(condition)),
               "l"(at), "h"(value)
               : "memory");
}

}  // namespace qk::cuda
