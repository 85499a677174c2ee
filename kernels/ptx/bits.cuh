// Functions of words, in one instruction. They also run on the host.
#pragma once

#include <cstdint>

#include "lib/core/arithmetic.h"

namespace qk::cuda {

// (bits & mask) ^ constant. Left to itself, the compiler spends two instructions on two literals.
QK_HOST_DEVICE uint32_t splice(uint32_t bits, uint32_t mask, uint32_t constant) {
#ifdef __CUDA_ARCH__
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, (0xf0 & 0xcc) ^ 0xaa;"
      : "=r"(result)
      : "r"(bits), "r"(mask), "r"(constant));
  return result;
#else
  return (bits & mask) ^ constant;
#endif
}

// `ones` where the mask has ones, and `zeros` elsewhere. Likewise one instruction.
QK_HOST_DEVICE uint32_t blend(uint32_t mask, uint32_t ones, uint32_t zeros) {
#ifdef __CUDA_ARCH__
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, (0xf0 & 0xcc) | (~0xf0 & 0xaa);"
      : "=r"(result)
      : "r"(mask), "r"(ones), "r"(zeros));
  return result;
#else
  return (mask & ones) | (~mask & zeros);
#endif
}

// prmt: each of the selector's four low nibbles, from 0 to 7, picks a byte of `low` and `high`.
QK_HOST_DEVICE uint32_t permute(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t result = 0;
#ifdef __CUDA_ARCH__
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
#else
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    const uint32_t byte = ((selector & 4) == 0 ? low : high) >> selector % 4 * 8 & 0xff;
    result |= byte << 8 * i;
  }
#endif
  return result;
}

// |a - b| in each unsigned byte.
QK_HOST_DEVICE uint32_t distances(uint32_t a, uint32_t b) {
#ifdef __CUDA_ARCH__
  return __vabsdiffu4(a, b);
#else
  uint32_t result = 0;
  for (int bit = 0; bit < 32; bit += 8) {
    const uint32_t first = a >> bit & 0xff;
    const uint32_t second = b >> bit & 0xff;
    result |= (first > second ? first - second : second - first) << bit;
  }
  return result;
#endif
}

}  // namespace qk::cuda
