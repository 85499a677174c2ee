// The one description of scales. A row's stored columns are cut into *spans* of equal length, none
// of which crosses a group. In each,
//
//   W = row_factor * (super_scale * scale * (value(code) - zero) + super_offset * offset).
//
// Each of those six is a *plane*, with an entry for every row and so many columns. Only the scales
// must be there. One-byte floats may have a float32 factor for each row. *Two-level* scales and
// offsets are small integers, under float16 super-scales that kSuperColumns share.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

#include "lib/core/dtype.h"
#include "lib/core/float8.h"

namespace qk {

inline constexpr int kMinSpan = 16;
inline constexpr int kMaxSpan = 128;
inline constexpr int kSuperColumns = 256;

// A format has at most one kind of two-level scales, so that kernels know it when they are
// compiled. Such weights have no column map, and whole super-scales.
struct TwoLevel {
  int span_columns = 0;
  int bits = 0;  // of a scale or an offset; they are unsigned if there are offsets, else signed
  bool has_offsets = false;

  [[nodiscard]] QK_HOST_DEVICE constexpr bool exists() const { return bits != 0; }
};

enum Plane { kScales, kOffsets, kZeros, kSuperScales, kSuperOffsets, kRowFactors };
inline constexpr std::array kPlanes = {kScales,      kOffsets,      kZeros,
                                       kSuperScales, kSuperOffsets, kRowFactors};

// As the plain layout calls it.
constexpr const char *name_of(Plane plane) {
  return std::array{
      "scales", "offsets", "zeros", "super_scales", "super_offsets", "row_factors"}[plane];
}

template <typename Value>
using PerPlane = std::array<Value, kPlanes.size()>;

// Blocks hold a copy of these bytes, so it has no padding.
struct ScaleFormat {
  int32_t span_columns = 0;          // 16, 32, 64 or 128; 0 when one span is the whole row
  DType type = DType::kNone;         // a float type, E4M3 or E8M0; int8 under super-scales
  DType offset_type = DType::kNone;  // likewise, or kNone
  bool has_zeros = false;
  bool has_row_factors = false;
  bool has_super_scales = false;
  bool is_unsigned = false;  // with offsets and no zeros: the zero point is 0, not the default

  bool operator==(const ScaleFormat &) const = default;

  [[nodiscard]] QK_HOST_DEVICE bool has_offsets() const { return offset_type != DType::kNone; }
  [[nodiscard]] QK_HOST_DEVICE bool is_in_bytes() const { return size_of(type) == 1; }

  // kNone for a plane that is not there.
  [[nodiscard]] QK_HOST_DEVICE DType type_of(Plane plane) const {
    switch (plane) {
      case kScales:
        return type;
      case kOffsets:
        return offset_type;
      case kZeros:
        return has_zeros ? DType::kUInt8 : DType::kNone;
      case kRowFactors:
        return has_row_factors ? DType::kFloat32 : DType::kNone;
      default:
        return has_super_scales && (plane == kSuperScales || has_offsets()) ? DType::kFloat16
                                                                            : DType::kNone;
    }
  }

  // The columns that share an entry, or 0 for the whole row.
  [[nodiscard]] QK_HOST_DEVICE int columns_of(Plane plane) const {
    return plane == kRowFactors ? 0 : (plane >= kSuperScales ? kSuperColumns : span_columns);
  }
};

// How much of all that a GPU kernel reads. Each mode also serves those before it.
enum class ScaleMode : int32_t {
  kChannel,  // float scales and zero points, once a row
  kTile,     // the same, once in 128 columns
  kGeneral,
};

struct ScaleModes {
  bool channel = false;
  bool tile = false;
  bool general = false;

  [[nodiscard]] QK_HOST_DEVICE constexpr bool has(ScaleMode mode) const {
    return mode == ScaleMode::kChannel ? channel : (mode == ScaleMode::kTile ? tile : general);
  }
};

// An entry of any plane.
QK_HOST_DEVICE float load_entry(const void *data, DType type, int64_t index) {
  if (size_of(type) != 1) {
    return load_float(data, type, index);
  }
  const uint8_t byte = static_cast<const uint8_t *>(data)[index];
  if (is_float8(type)) {
    return type == DType::kFloat8E4M3 ? e4m3_to_float(byte) : e8m0_to_float(byte);
  }
  return type == DType::kInt8 ? static_cast<float>(static_cast<int8_t>(byte)) : byte;
}

// An integer type must hold the value. Others round it.
QK_HOST_DEVICE void store_entry(void *data, DType type, int64_t index, float value) {
  if (size_of(type) != 1) {
    store_float(data, type, index, value);
  } else if (is_float8(type)) {
    static_cast<uint8_t *>(data)[index] =
        type == DType::kFloat8E4M3 ? float_to_e4m3(value) : float_to_e8m0(value);
  } else {
    static_cast<uint8_t *>(data)[index] = static_cast<uint8_t>(static_cast<int>(value));
  }
}

// All that a weight needs beside its code: W = scale * (value(code) - zero) + offset.
struct Span {
  float scale;
  float zero;
  float offset;
};

// entry(plane) gives the span's entry in a plane that is there.
template <typename Entry>
QK_HOST_DEVICE Span read_span(const ScaleFormat &scales, int default_zero, const Entry &entry) {
  const auto entry_or = [&](Plane plane, float absent) {
    return scales.type_of(plane) == DType::kNone ? absent : entry(plane);
  };
  const float factor = entry_or(kRowFactors, 1);
  return {entry(kScales) * entry_or(kSuperScales, 1) * factor,
          entry_or(kZeros, scales.is_unsigned ? 0 : static_cast<float>(default_zero)),
          entry_or(kOffsets, 0) * entry_or(kSuperOffsets, 1) * factor};
}

// The planes on the host, row by row. Their types hold every entry exactly; absent ones are empty.
using Parameters = PerPlane<std::vector<float>>;

}  // namespace qk
