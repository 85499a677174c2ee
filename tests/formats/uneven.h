// Four bits that pick from an uneven table, with one-byte scales and no zero point.
#pragma once

#include "lib/core/formats/format.h"

namespace qk {

struct Uneven4 {
  static constexpr FormatTraits kTraits{.name = "uneven4",
                                        .bits = 4,
                                        .largest_value = 5,
                                        .exact_in_16_bits = false,
                                        .has_byte_scales = true,
                                        .decode_cost = DecodeCost::kNibbles,
                                        .scale_modes = {.general = true},
                                        .few_tile_sizes = true,
                                        .table_bytes = 1024};

  // In no order, and code 0 is not 0, so that padding has to cancel by itself.
  static QK_HOST_DEVICE constexpr float value(uint32_t code) {
    constexpr float kValues[] = {0.31F,  -4.3F, 0,      2.17F, -0.93F, 4.9F,  -1.61F, 0.077F,
                                 -0.19F, 1.37F, -2.71F, 0.73F, 3.3F,   -0.5F, -3.4F,  1};
    return kValues[code];
  }

  static QK_HOST_DEVICE uint32_t nearest(float target) {
    uint32_t best = 0;
    for (uint32_t code = 1; code < 16; ++code) {
      best = fabsf(value(code) - target) < fabsf(value(best) - target) ? code : best;
    }
    return best;
  }
};

}  // namespace qk
