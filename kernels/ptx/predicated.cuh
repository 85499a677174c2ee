// Loads and stores of global memory under a predicate. The compiler would branch around each of
// them.
#pragma once

#include <cstdint>

namespace qk::cuda {

__device__ __forceinline__ uint32_t load_or_zero(bool condition, const void *at) {
  uint32_t value = 0;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p ld.global.b32 %0, [%2]; }"
               : "+r"(value)
               : "r"(static_cast<int>(condition)), "l"(at)
               : "memory");
  return value;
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
