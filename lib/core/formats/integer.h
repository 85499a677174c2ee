// Whole numbers, less a zero point.
#pragma once

#include "lib/core/formats/format.h"

namespace qk {

template <int kBits>
struct IntegerFormat {
  // Narrow integers are too coarse for one scale a row to be worth kernels of its own.
  static constexpr FormatTraits traits(const char *name) {
    return {.name = name,
            .bits = kBits,
            .has_zero_point = true,
            .largest_value = 1 << kBits,
            .decode_cost = kBits > 4 ? DecodeCost::kBytes : DecodeCost::kNibbles,
            .scale_modes = {.channel = kBits >= 4, .tile = true, .general = true}};
  }

  static QK_HOST_DEVICE float value(uint32_t code) {
    return static_cast<float>(static_cast<int>(code));  // x86 vectorizes only the signed kind
  }

  static QK_HOST_DEVICE uint32_t nearest(float value) {
    return static_cast<int>(lesser(greater(nearest_integer(value), 0), (1 << kBits) - 1));
  }
};

struct Int2 : IntegerFormat<2> {
  static constexpr FormatTraits kTraits = traits("int2");
};
struct Int3 : IntegerFormat<3> {
  static constexpr FormatTraits kTraits = traits("int3");
};
struct Int4 : IntegerFormat<4> {
  static constexpr FormatTraits kTraits = traits("int4");
};
struct Int8 : IntegerFormat<8> {
  static constexpr FormatTraits kTraits = traits("int8");
};

// Refuses a width that has none.
FormatId integer_format(int bits);

}  // namespace qk
