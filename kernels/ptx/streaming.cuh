// Loads of global memory that is read once. They leave L1 to data that is read again.
#pragma once

#include <vector_types.h>

namespace qk::cuda {

__device__ __forceinline__ uint4 load_once(const uint4 *global) {
  uint4 words;
  asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(global));
  return words;
}

__device__ __forceinline__ uint2 load_once(const uint2 *global) {
  uint2 words;
  asm volatile("ld.global.L1::no_allocate.v2.u32 {%0, %1}, [%2];"
               : "=r"(words.x), "=r"(words.y)
               : "l"(global));
  return words;
}

}  // namespace qk::cuda
