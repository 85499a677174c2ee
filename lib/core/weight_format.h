// The one description of quantized weights that importers produce and backends pack.
//
// Backends see *stored* columns: the matrix's columns sorted by group, with each group padded to a
// multiple of 16. For ordinary weights they are just the columns. Stored columns are cut into
// *spans* of equal length, none of which crosses a group, and each (row, span) has its parameters:
//
//   W[row, column_map[c]] = scale * (code[row, c] - zero) + offset,   at span c / span_columns.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "lib/core/dtype.h"

namespace qk {

inline constexpr int64_t kMaxDimension = int64_t{1} << 27;  // of n and k
inline constexpr int64_t kMaxBatch = INT32_MAX;             // of m
inline constexpr int kMinSpan = 16;
inline constexpr int kMaxSpan = 128;
inline constexpr int32_t kPadding = -1;  // in a table over stored columns: no column lies here

// The low four bits of each are its bits a weight. The codebooks are those of e8p.h.
enum class Codec : int32_t {
  kInt2 = 2,
  kInt3 = 3,
  kInt4 = 4,
  kInt8 = 8,
  kE8P = 16 + 2,
  kE8PResidual3 = 16 + 3,
  kE8PResidual4 = 16 + 4,
};

QK_HOST_DEVICE constexpr int bits_of(Codec codec) { return static_cast<int>(codec) % 16; }
QK_HOST_DEVICE constexpr bool is_codebook(Codec codec) { return codec >= Codec::kE8P; }
QK_HOST_DEVICE constexpr bool has_residual(Codec codec) { return codec > Codec::kE8P; }

// As "int4" or "E8P12".
const char *name_of(Codec codec);

// The zero point of weights that store none.
QK_HOST_DEVICE constexpr int middle_code(int bits) { return 1 << (bits - 1); }

// Refuses a width that has no codec.
Codec integer_codec(int bits);

// With a codebook, k is a multiple of 8, and there is one span a row with only a float32 scale:
// W = scale * e8p::weight().
struct WeightFormat {
  int64_t n = 0;
  int64_t k = 0;
  int64_t stored_k = 0;  // k without a column map, else a multiple of 16
  Codec codec = Codec::kInt4;
  int32_t span_columns = 0;  // 16, 32, 64 or 128; 0 when one span is the whole row
  DType scale_type = DType::kNone;
  DType offset_type = DType::kNone;  // kNone: no offsets
  bool has_zeros = false;
  bool has_column_map = false;
  bool has_transforms = false;       // the packed matrix is the middle of a QuIP# layer
  bool unused = false;               // in place of padding, since blocks hold a copy of these bytes
  uint32_t residual_scale_bits = 0;  // a float, kept so that equal formats have equal bytes

  [[nodiscard]] QK_HOST_DEVICE int bits() const { return bits_of(codec); }
  [[nodiscard]] QK_HOST_DEVICE float residual_scale() const {
    return bit_cast<float>(residual_scale_bits);
  }
  [[nodiscard]] QK_HOST_DEVICE bool has_offsets() const { return offset_type != DType::kNone; }
  [[nodiscard]] QK_HOST_DEVICE int64_t spans() const {
    return span_columns == 0 ? 1 : ceil_div(stored_k, span_columns);
  }
};

// Row-major, one entry for each row and span (or, before packing, each row and group). Floats are
// exactly representable in the format's types, zeros are valid codes, and absent planes are empty.
struct Parameters {
  std::vector<float> scales;
  std::vector<uint8_t> zeros;
  std::vector<float> offsets;
};

// What qk_dequantize gives, on every backend.
QK_HOST_DEVICE float decode_weight(int code, int zero, float scale, float offset) {
  return fmaf(static_cast<float>(code - zero), scale, offset);
}

// Packed weights as a backend sees them. The pointers are to its own memory.
struct PackedWeights {
  WeightFormat format;
  const void *payload = nullptr;        // the backend's private layout, aligned to 256 bytes
  const int32_t *column_map = nullptr;  // [stored_k]: a column or kPadding; null for the identity
  bool early_reads = false;             // no work in flight can be writing any of it
};

}  // namespace qk
