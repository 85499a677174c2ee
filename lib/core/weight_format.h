// The one description of quantized weights that importers produce and backends pack.
//
// Backends see *stored* columns: the matrix's columns sorted by group, with each group padded to a
// multiple of 16. For ordinary weights they are just the columns. Stored column c is column
// column_map[c] of W.
#pragma once

#include <array>
#include <cstdint>

#include "lib/core/formats/format.h"

namespace qk {

inline constexpr int64_t kMaxDimension = int64_t{1} << 27;  // of n and k
inline constexpr int64_t kMaxBatch = INT32_MAX;             // of m
// Two weights whose ratio is at most this can both be normal float16, times one power of two.
inline constexpr double kWidestScaleRange = 0x1p28;
inline constexpr int kBlockScaleRows = 64;  // see WeightFormat::has_block_scales
inline constexpr int32_t kPadding = -1;     // in a table over stored columns: no column lies here

// Between the rows of gated weights as they are stored, and as callers see them in W and the bias.
QK_HOST_DEVICE int64_t gated_row(int64_t stored_row, int64_t n) {
  return (stored_row & 1) * (n >> 1) + (stored_row >> 1);
}
QK_HOST_DEVICE int64_t stored_gated_row(int64_t row, int64_t n) {
  return 2 * row < n ? 2 * row : 2 * row - n + 1;
}

// With a codebook, k is a multiple of 8, and there is only a float32 scale for each row.
struct WeightFormat {
  int64_t n = 0;
  int64_t k = 0;
  int64_t stored_k = 0;  // k without a column map, else a multiple of 16
  FormatId id{};
  ScaleFormat scales{};
  uint32_t residual_scale_bits = 0;  // a float, kept so that equal formats have equal bytes
  bool has_column_map = false;
  bool has_transforms = false;  // the packed matrix is the middle of a QuIP# layer
  // The largest weight is more than kWidestScaleRange times the least that some span can hold.
  bool has_wide_scales = false;
  // Stored rows 2i and 2i + 1 are row i of the gate and of up, so that one lane or one vector has
  // both. Callers see the gate's n / 2 rows first.
  bool is_gated = false;
  uint8_t ggml_type = 0;  // of weights that are whole blocks of GGUF, and unpack to those
  // Of FP8 with spans of 128: in each kBlockScaleRows stored rows, the even ones have the same
  // scales, and so have the odd ones. That holds for the usual blocks, gated or not.
  bool has_block_scales = false;
  std::array<uint8_t, 2> unused{};  // in place of padding, since blocks hold a copy of these bytes

  bool operator==(const WeightFormat &) const = default;

  [[nodiscard]] const FormatTraits &traits() const { return traits_of(id); }
  [[nodiscard]] int bits() const { return traits().bits; }
  [[nodiscard]] float residual_scale() const { return bit_cast<float>(residual_scale_bits); }

  // A scaled weight that is rounded is off by the same amount wherever its group has its code. With
  // an uneven table those errors do not cancel, and over a long group x with a mean adds them up.
  [[nodiscard]] bool repeats_rounding_errors() const {
    return !traits().exact_in_16_bits && (scales.span_columns == 0 || scales.span_columns > 64);
  }

  [[nodiscard]] int64_t stored_row(int64_t row) const {
    return is_gated ? stored_gated_row(row, n) : row;
  }

  // In a row of a plane, or 0 if it is not there.
  [[nodiscard]] int64_t entries(Plane plane) const {
    const int columns = scales.columns_of(plane);
    return scales.type_of(plane) == DType::kNone ? 0
                                                 : (columns == 0 ? 1 : ceil_div(stored_k, columns));
  }
  [[nodiscard]] int64_t spans() const { return entries(kScales); }
};

// Packed weights as a backend sees them. The pointers are to its own memory.
struct PackedWeights {
  WeightFormat format;
  const void *payload = nullptr;        // the backend's private layout, aligned to 256 bytes
  const int32_t *column_map = nullptr;  // [stored_k]: a column or kPadding; null for the identity
  bool early_reads = false;             // no work in flight can be writing any of it
};

}  // namespace qk
