// Integers whose scales and offsets are bytes under float16 super-scales, as in GGUF's K types.
#pragma once

#include "lib/core/formats/integer.h"

namespace qk {

struct TwoLevelInt4 : IntegerFormat<4> {
  static constexpr FormatTraits kTraits = [] {
    FormatTraits integers = traits("two-level int4");
    integers.has_byte_scales = true;
    integers.scale_modes = {.general = true};
    integers.few_tile_sizes = true;
    return integers;
  }();
};

}  // namespace qk
