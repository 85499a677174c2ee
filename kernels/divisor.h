// Division by a number that the host knows, as a multiplication. A GPU has no instruction for it,
// and a short kernel would notice the thirty that take its place. Both numbers are below 2^31.
#pragma once

#include <bit>
#include <cstdint>

#include "lib/core/arithmetic.h"

namespace qk::cuda {

class Divisor {
 public:
  explicit Divisor(uint32_t value)
      : value_(value),
        shift_(std::bit_width(value - 1)),
        multiplier_(static_cast<uint32_t>((uint64_t{1} << (32 + shift_)) / value + 1)) {}

  [[nodiscard]] QK_HOST_DEVICE uint32_t value() const { return value_; }

  friend QK_HOST_DEVICE uint32_t operator/(uint32_t dividend, const Divisor &divisor) {
    const auto high = static_cast<uint32_t>(uint64_t{dividend} * divisor.multiplier_ >> 32);
    return (dividend + high) >> divisor.shift_;
  }

 private:
  uint32_t value_;
  uint32_t shift_;
  uint32_t multiplier_;  // without its bit 32, which is always set
};

}  // namespace qk::cuda
