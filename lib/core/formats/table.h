// Four bits that pick one of 16 values. On a GPU all such formats share NF4's product kernels,
// which choose their table at run time.
#pragma once

#include <algorithm>
#include <utility>

#include "lib/core/formats/format.h"

namespace qk {

inline constexpr int kTableCodes = 16;

// How a table becomes 16-bit operands: value / unit, rounded to nearest, or for the codes in the
// mask to the other neighbour.
struct TableRounding {
  float unit = 1;
  uint32_t other_way = 0;
};

struct ValueTable {
  float values[kTableCodes];
  TableRounding float16{};
  TableRounding bfloat16{};
};

// A rounded value is off by the same amount wherever it is used, and x with a mean adds those
// errors up: with k = 16384, to 12 times the bound for NF4 in bfloat16. So its roundings are the
// ones, out of a search, whose errors best cancel over the codes of uniform, normal and
// heavy-tailed weights. tests/kernels/decoders_test.cu holds them to that. A table that is
// symmetric or exact needs none.
inline constexpr ValueTable kValueTables[] = {
    {.values = {-1, -0.6961928009986877F, -0.5250730514526367F, -0.39491748809814453F,
                -0.28444138169288635F, -0.18477343022823334F, -0.09105003625154495F, 0,
                0.07958029955625534F, 0.16093020141124725F, 0.24611230194568634F,
                0.33791524171829224F, 0.44070982933044434F, 0.5626170039176941F,
                0.7229568362236023F, 1},
     .float16 = {0.6688F, 1 << 8 | 1 << 9 | 1 << 12},
     .bfloat16 = {0.7569F, 1 << 1 | 1 << 2 | 1 << 6 | 1 << 8}},
    {.values = {0, 1.0F / 192, 2.0F / 3, 1, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F,  //
                0, -1.0F / 192, -2.0F / 3, -1, -1.0F / 3, -0.5F, -1.0F / 6, -0.25F}},
    {.values = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}},
};

#ifdef __CUDACC__
template <int kIndex>
// NOLINTNEXTLINE(bugprone-dynamic-static-initializers): it is a constant
static __device__ const ValueTable kDeviceValueTable = kValueTables[kIndex];
#endif

struct NF4;

template <int kIndex>
struct TableFormat {
  using Products = NF4;

  static constexpr FormatTraits traits(const char *name) {
    FormatTraits table{.name = name,
                       .bits = 4,
                       .largest_value = 0,
                       .least_value = INFINITY,
                       .exact_in_16_bits = false,
                       .has_byte_scales = true,
                       .two_level = {.span_columns = 32, .bits = 6},
                       .value_table = kIndex,
                       .decode_cost = DecodeCost::kBytes,
                       .scale_modes = {.general = true},
                       .table_bytes = 33 << 10};
    for (const float entry : kValueTables[kIndex].values) {
      const float magnitude = std::max(entry, -entry);
      table.largest_value = std::max(table.largest_value, magnitude);
      table.least_value = entry == 0 ? table.least_value : std::min(table.least_value, magnitude);
    }
    return table;
  }

  static QK_HOST_DEVICE constexpr float value(uint32_t code) {
#ifdef __CUDA_ARCH__
    return kDeviceValueTable<kIndex>.values[code];
#else
    return kValueTables[kIndex].values[code];
#endif
  }

  static QK_HOST_DEVICE uint32_t nearest(float target) {
    return nearest_among(target, std::make_integer_sequence<uint32_t, kTableCodes>());
  }

 private:
  // Unrolled, so that the values are literals and a loop around this vectorizes.
  template <uint32_t... kCodes>
  static QK_HOST_DEVICE uint32_t nearest_among(float target,
                                               std::integer_sequence<uint32_t, kCodes...> /*all*/) {
    uint32_t best = 0;
    float least = INFINITY;
    const auto consider = [&](uint32_t code, float distance) {
      best = distance < least ? code : best;
      least = lesser(distance, least);
    };
    (consider(kCodes, fabsf(value(kCodes) - target)), ...);
    return best;
  }
};

// bitsandbytes' two. Its FP4 is not E2M1.
struct NF4 : TableFormat<0> {
  static constexpr FormatTraits kTraits = traits("nf4");
};
struct FP4 : TableFormat<1> {
  static constexpr FormatTraits kTraits = traits("fp4");
};

// Of GGUF's IQ4_NL, and of its IQ4_XS, whose two-level scales the shared kernels must read.
struct IQ4 : TableFormat<2> {
  static constexpr FormatTraits kTraits = traits("iq4");
};

}  // namespace qk
