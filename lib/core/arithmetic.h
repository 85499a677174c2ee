// Arithmetic helpers, and the marker for functions that the host and the GPU share.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define QK_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define QK_HOST_DEVICE inline
#endif

namespace qk {

QK_HOST_DEVICE constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

QK_HOST_DEVICE constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

// For numbers only. Minding NaNs makes fminf and fmaxf library calls on x86.
QK_HOST_DEVICE float lesser(float a, float b) { return a < b ? a : b; }
QK_HOST_DEVICE float greater(float a, float b) { return a > b ? a : b; }

// rintf for magnitudes below 2^22, in a form that every compiler vectorizes.
QK_HOST_DEVICE float nearest_integer(float value) { return value + 0x1.8p23F - 0x1.8p23F; }

inline bool is_aligned(const void *pointer, int64_t alignment) {
  return reinterpret_cast<uintptr_t>(pointer) % static_cast<uintptr_t>(alignment) == 0;
}

}  // namespace qk
