// Whole numbers, less a zero point.
#pragma once

#include "lib/core/formats/format.h"

namespace qk {

template <int kBits>
struct IntegerFormat {
  // Narrow integers are too coarse for one scale a row to be worth kernels of its own. Five and
  // six bits come from GGUF, whose groups are short. So do the two-level scales.
  static constexpr FormatTraits traits(const char *name, TwoLevel two_level = {},
                                       ByteX byte_x = {}) {
    return {.name = name,
            .bits = kBits,
            .has_zero_point = true,
            .largest_value = 1 << kBits,
            .two_level = two_level,
            .decode_cost = kBits > 4 ? DecodeCost::kBytes : DecodeCost::kNibbles,
            .scale_modes = {.channel = kBits % 4 == 0,
                            .tile = kBits <= 4 || kBits == 8,
                            .general = true},
            .byte_x = byte_x};
  }

  static QK_HOST_DEVICE float value(uint32_t code) {
    return static_cast<float>(static_cast<int>(code));  // x86 vectorizes only the signed kind
  }

  static QK_HOST_DEVICE uint32_t nearest(float value) {
    return static_cast<int>(lesser(greater(nearest_integer(value), 0), (1 << kBits) - 1));
  }
};

struct Int2 : IntegerFormat<2> {
  static constexpr FormatTraits kTraits =
      traits("int2", {.span_columns = 16, .bits = 4, .has_offsets = true});
};
struct Int3 : IntegerFormat<3> {
  static constexpr FormatTraits kTraits = traits("int3", {.span_columns = 16, .bits = 6});
};
struct Int4 : IntegerFormat<4> {
  static constexpr FormatTraits kTraits =
      traits("int4", {.span_columns = 32, .bits = 6, .has_offsets = true},
             {XPrecision::kFp8, {.channel = true, .tile = true}});
};
struct Int5 : IntegerFormat<5> {
  static constexpr FormatTraits kTraits = traits("int5", Int4::kTraits.two_level);
};
struct Int6 : IntegerFormat<6> {
  static constexpr FormatTraits kTraits = traits("int6", {.span_columns = 16, .bits = 8});
};
struct Int8 : IntegerFormat<8> {
  static constexpr FormatTraits kTraits =
      traits("int8", {}, {XPrecision::kInt8, {.channel = true}});
};

// These refuse another width. Quantizers, and their layouts, have 2, 3, 4 or 8 bits.
FormatId integer_format(int bits);
FormatId plain_integer_format(int bits);  // also 5 or 6

}  // namespace qk
