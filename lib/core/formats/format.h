// A *format* says how codes become numbers. Each is a type with
//
//   kTraits          what the rest of the library may know of it
//   value(code)      before any zero point is subtracted
//   nearest(value)   the code to round to
//
// If a code stands for several weights, it has value(code, column, residual_scale) instead, and a
// quantizer of its own. How codes are stored follows from the traits, on each backend.
// A format may name another, `Products`, whose GPU product kernels serve it too.
// lib/format_list.cmake lists the formats.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>
#include <string_view>

#include "lib/core/formats/scales.h"
#include "lib/core/x_precision.h"

namespace qk {

// The planners have a cost for each. Float codes count as bytes, and E8P's lookups as nibbles.
enum class DecodeCost { kNibbles, kBytes };

// A format's GPU kernels for x of one byte an element. They multiply it by the codes as they are.
struct ByteX {
  XPrecision precision = XPrecision::kExact;  // if there are none
  ScaleModes scale_modes{};                   // whose spans must be whole tiles
};

struct FormatTraits {
  const char *name;
  int bits;  // a weight
  // Weights that one code stands for, and the bits of it that are a residual's code.
  int code_columns = 1;
  int residual_bits = 0;
  // Codes are their own values, and spans may have zero points and offsets.
  bool has_zero_point = false;
  // Bounds on the magnitude of a value other than 0, less any zero point and without a residual.
  float largest_value;
  float least_value = 1;
  bool has_nans = false;  // the codes whose bits, but for the sign, are all ones
  bool exact_in_16_bits = true;
  bool has_byte_scales = false;  // its scales may be one-byte floats, with row factors
  TwoLevel two_level{};
  int value_table = -1;  // its place in kValueTables, if it has one
  DecodeCost decode_cost;

  // The GPU kernels that it needs. Weights whose scale mode it lacks take a more general one.
  ScaleModes scale_modes;
  ByteX byte_x{};
  bool few_tile_sizes = false;  // for the tests' own format, to shorten their build
  int table_bytes = 0;          // of shared memory, for its decoder; a multiple of 1024

  [[nodiscard]] QK_HOST_DEVICE constexpr bool is_scalar() const { return code_columns == 1; }
  [[nodiscard]] QK_HOST_DEVICE constexpr bool has_residual() const { return residual_bits != 0; }
  [[nodiscard]] QK_HOST_DEVICE constexpr int code_bits() const { return bits * code_columns; }

  [[nodiscard]] QK_HOST_DEVICE constexpr bool is_code(uint8_t byte) const {
    return (byte >> bits == 0) & !(has_nans & ((byte & 0x7f) == 0x7f));  // no branch, to vectorize
  }

  // The zero point of weights that store none.
  [[nodiscard]] QK_HOST_DEVICE constexpr int default_zero() const {
    return has_zero_point ? 1 << (bits - 1) : 0;
  }
};

// A place in the list. Like a packed block, it means nothing to another build.
enum class FormatId : int32_t {};

std::span<const FormatTraits> all_formats();

inline const FormatTraits &traits_of(FormatId id) { return all_formats()[static_cast<int>(id)]; }

// The name must be in the list.
FormatId format_named(std::string_view name);

template <typename Format>
FormatId id_of() {
  return format_named(Format::kTraits.name);
}

// What qk_dequantize gives, on every backend. `column` counts within the code.
template <typename Format>
QK_HOST_DEVICE float decode_weight(uint32_t code, int column, const Span &span,
                                   float residual_scale) {
  if constexpr (Format::kTraits.is_scalar()) {
    return fmaf(Format::value(code) - span.zero, span.scale, span.offset);
  } else {
    return span.scale * Format::value(code, column, residual_scale);
  }
}

}  // namespace qk
