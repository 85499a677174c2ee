// From codes to exact 16-bit floats, with no conversion instruction.
//
// Writing a code into the low mantissa bits of a large constant C gives the float C + code, two at
// a time: it *lifts* them. Subtracting the lifted zero point then removes C exactly, before
// anything is multiplied.
//
// A pair's codes lie at the same bits of the two halves of a word, in one of its *slots*. C may
// depend on the slot's parity.
#pragma once

#include "kernels/formats/pair.cuh"

namespace qk::cuda {

// (bits & mask) ^ constant. Left to itself, the compiler spends two instructions on two literals.
QK_HOST_DEVICE Pair splice(uint32_t bits, uint32_t mask, uint32_t constant) {
#ifdef __CUDA_ARCH__
  Pair result;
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

// The C under which this bit of the mantissa counts ones.
template <typename Half>
QK_HOST_DEVICE constexpr Pair ones_at(int bit) {
  return both(kIsFloat16<Half> ? (15 + 10 - bit) << 10 : (127 + 7 - bit) << 7);
}

// Where the ones of a slot of four bits land. float16 has room for two slots, which saves a shift.
template <typename Half>
QK_HOST_DEVICE constexpr int landing_bit(int slot) {
  return kIsFloat16<Half> ? 4 * (slot % 2) : 0;
}

// Lifts the kWidth bits from bit `from` of each half, by way of bit `to` of the mantissa.
template <typename Half, int kWidth>
QK_HOST_DEVICE Pair lift_field(uint32_t word, int from, int to) {
  return splice(from >= to ? word >> (from - to) : word << (to - from),
                both(((1 << kWidth) - 1) << to), ones_at<Half>(to));
}

}  // namespace qk::cuda
