// Functions of three words, in one instruction. They also run on the host.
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

}  // namespace qk::cuda
