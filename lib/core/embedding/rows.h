// The rows of an embedding table, which every backend reads where and as the caller has them.
//
//   fused, 8 bits       codes | float32 scale | float32 bias
//   fused, 4 and 2      codes | float16 scale | float16 bias
//   TBE                 float16 scale | float16 bias | codes | padding
//   16 bits             float16 values, which count as codes with a scale of 1 and no bias
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "lib/core/dtype.h"

namespace qk {

inline constexpr int64_t kMaxTableRows = INT32_MAX;
inline constexpr int64_t kMaxRowStride = INT32_MAX;
inline constexpr int64_t kMaxEmbeddingDim = 1 << 20;

// value = scale * code + bias
struct Affine {
  float scale;
  float bias;
};

template <typename Value>
QK_HOST_DEVICE Value load_unaligned(const uint8_t *bytes) {
  Value value;
  memcpy(&value, bytes, sizeof value);
  return value;
}

struct RowFormat {
  int32_t dim = 0;
  int16_t bits = 0;
  bool tbe = false;

  [[nodiscard]] QK_HOST_DEVICE int affine_bytes() const {
    return bits == 16 ? 0 : bits == 8 && !tbe ? 8 : 4;
  }
  [[nodiscard]] QK_HOST_DEVICE int code_bytes() const { return dim * bits >> 3; }
  [[nodiscard]] QK_HOST_DEVICE int bytes() const { return code_bytes() + affine_bytes(); }
  [[nodiscard]] QK_HOST_DEVICE int codes_at() const { return tbe ? affine_bytes() : 0; }
  [[nodiscard]] QK_HOST_DEVICE int affine_at() const { return tbe ? 0 : code_bytes(); }
};

struct TableView {
  const uint8_t *data = nullptr;
  const int32_t *mapping = nullptr;  // null unless the table is pruned
  int32_t rows = 0;
  int32_t mapping_size = 0;
  int32_t row_stride = 0;  // in bytes
  RowFormat format;

  [[nodiscard]] QK_HOST_DEVICE const uint8_t *row(int32_t number) const {
    return data + int64_t{number} * row_stride;
  }
};

}  // namespace qk
