// Floating-point codes: FP8's, and those of MXFP4 and NVFP4. Both are exact in 16 bits.
#pragma once

#include "lib/core/formats/format.h"

namespace qk {

struct E4M3 : SmallFloat<4, 3> {
  static constexpr FormatTraits kTraits{
      .name = "e4m3",
      .bits = 8,
      .largest_value = 448,
      .least_value = kLeast,
      .has_nans = true,
      .decode_cost = DecodeCost::kBytes,
      .scale_modes = {.channel = true, .general = true},
      .byte_x = {XPrecision::kFp8, {.channel = true, .general = true}}};

  static QK_HOST_DEVICE uint32_t nearest(float value) { return nearest_up_to(448, value); }
};

struct E2M1 : SmallFloat<2, 1> {
  static constexpr FormatTraits kTraits{.name = "e2m1",
                                        .bits = 4,
                                        .largest_value = 6,
                                        .least_value = kLeast,
                                        .has_byte_scales = true,
                                        .decode_cost = DecodeCost::kBytes,
                                        .scale_modes = {.general = true}};

  static QK_HOST_DEVICE uint32_t nearest(float value) { return nearest_up_to(6, value); }
};

}  // namespace qk
