// Floats to embedding rows, with the very roundings of PyTorch's prepack, and so with its bytes.
//
// Several threads may share a row: each takes every `step`th item, from its own `first`.
#pragma once

#include <cmath>
#include <cstdint>

#include "lib/core/embedding/rows.h"
#include "lib/core/matrix.h"

namespace qk {

struct ValueRange {
  float low = INFINITY;
  float high = -INFINITY;
};

struct RowQuantizeTask {
  Matrix weight;
  RowFormat format;
  uint8_t *rows = nullptr;  // dense, without padding

  // A NaN counts as infinite.
  [[nodiscard]] QK_HOST_DEVICE ValueRange range(int64_t row, int first, int step) const {
    ValueRange range;
    for (int column = first; column < format.dim; column += step) {
      const float value = weight.load(row, column);
      range.low = value < range.low ? value : range.low;
      range.high = value <= range.high ? range.high : std::isnan(value) ? INFINITY : value;
    }
    return range;
  }
};

class RowQuantizer {
 public:
  QK_HOST_DEVICE RowQuantizer(const RowQuantizeTask &task, int64_t row, ValueRange range)
      : task_(task), row_(row), top_code_(static_cast<float>((1 << task.format.bits) - 1)) {
    if (task.format.bits == 16) {
      affine_ = {range.high, range.low};  // not stored, but fits() checks them
    } else if (task.format.bits == 8) {
      const float width = range.high - range.low;
      affine_ = {width / top_code_, range.low};
      inverse_ = top_code_ / (width + 1e-8F);
    } else {
      const float bias = round_to(DType::kFloat16, range.low);
      const float scale = round_to(DType::kFloat16, (range.high - bias) / top_code_);
      affine_ = {scale == 0 ? 1 : scale, bias};
      inverse_ = 1 / affine_.scale;
    }
  }

  // False if a value is not finite, or too large for the type that has to hold it.
  [[nodiscard]] QK_HOST_DEVICE bool fits() const {
    const DType type = task_.format.affine_bytes() == 8 ? DType::kFloat32 : DType::kFloat16;
    return std::isfinite(round_to(type, affine_.scale)) &&
           std::isfinite(round_to(type, affine_.bias));
  }

  QK_HOST_DEVICE void write(int first, int step) const {
    const RowFormat &format = task_.format;
    uint8_t *bytes = task_.rows + row_ * format.bytes();
    for (int at = first; at < format.code_bytes(); at += step) {
      bytes[format.codes_at() + at] = code_byte(at);
    }
    const uint64_t affine =
        format.affine_bytes() == 8
            ? bit_cast<uint64_t>(affine_)
            : float_to_float16(affine_.scale) | uint64_t{float_to_float16(affine_.bias)} << 16;
    for (int at = first; at < format.affine_bytes(); at += step) {
      bytes[format.affine_at() + at] = static_cast<uint8_t>(affine >> 8 * at);
    }
  }

 private:
  [[nodiscard]] QK_HOST_DEVICE uint8_t code_byte(int at) const {
    const int bits = task_.format.bits;
    if (bits == 16) {
      return static_cast<uint8_t>(float_to_float16(task_.weight.load(row_, at / 2)) >> at % 2 * 8);
    }
    int byte = 0;
    for (int shift = 0, column = at * 8 / bits; shift < 8; shift += bits, ++column) {
      const float steps = (task_.weight.load(row_, column) - affine_.bias) * inverse_;
      const float clamped = steps > 0 ? (steps < top_code_ ? steps : top_code_) : 0;
      byte |= static_cast<int>(rintf(clamped)) << shift;
    }
    return static_cast<uint8_t>(byte);
  }

  const RowQuantizeTask &task_;
  int64_t row_;
  float top_code_;
  Affine affine_{};
  float inverse_ = 1;
};

}  // namespace qk
