// From codes to exact 16-bit floats, with no conversion instruction.
//
// Writing a code into the low mantissa bits of a large constant C gives the float C + code, two at
// a time: it *lifts* them. Subtracting the lifted zero point then removes C exactly, before
// anything is multiplied.
//
// C may depend on the parity of the code's slot in its word.
#pragma once

#include "kernels/formats/decoder.cuh"

namespace qk::cuda {

// The C under which this bit of the mantissa counts ones, less the headroom.
template <typename Half>
QK_HOST_DEVICE constexpr Pair ones_at(int bit) {
  return both(kIsFloat16<Half> ? (15 + 10 - bit) << 10 : (127 + 7 - kHeadroom<Half> - bit) << 7);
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
