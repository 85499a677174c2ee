// A strided view of a matrix, in host or device memory.
#pragma once

#include <cstdint>

#include "lib/core/dtype.h"

namespace qk {

struct Position {
  int64_t row;
  int64_t column;
};

struct Matrix {
  void *data = nullptr;
  DType type = DType::kNone;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = 0;  // in elements
  int64_t column_stride = 1;

  [[nodiscard]] QK_HOST_DEVICE int64_t index(int64_t row, int64_t column) const {
    return row * row_stride + column * column_stride;
  }
  [[nodiscard]] QK_HOST_DEVICE float load(int64_t row, int64_t column) const {
    return load_float(data, type, index(row, column));
  }
  QK_HOST_DEVICE void store(int64_t row, int64_t column, float value) const {
    store_float(data, type, index(row, column), value);
  }

  // Sets the element that is number `element` in row-major order, from a dense matrix like this
  // one.
  QK_HOST_DEVICE void copy_from_dense(const void *dense, int64_t element) const {
    const int bytes = size_of(type);
    memcpy(static_cast<char *>(data) + index(element / columns, element % columns) * bytes,
           static_cast<const char *>(dense) + element * bytes, bytes);
  }

  [[nodiscard]] bool is_dense() const {
    return (columns == 1 || column_stride == 1) && (rows == 1 || row_stride == columns);
  }

  // From the first element to the end of the last.
  [[nodiscard]] int64_t extent_bytes() const {
    return rows == 0 ? 0 : (index(rows - 1, columns - 1) + 1) * size_of(type);
  }

  [[nodiscard]] Matrix transposed() const {
    return {data, type, columns, rows, column_stride, row_stride};
  }

  // `count` rows from `first`. A view of nothing stays one.
  [[nodiscard]] Matrix slice(int64_t first, int64_t count) const {
    Matrix part = *this;
    part.rows = count;
    if (data != nullptr) {
      part.data = static_cast<char *>(data) + first * row_stride * size_of(type);
    }
    return part;
  }
};

inline Matrix dense_matrix(void *data, DType type, int64_t rows, int64_t columns) {
  return {data, type, rows, columns, columns, 1};
}

}  // namespace qk
