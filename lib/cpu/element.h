#pragma once

#include <cstddef>
#include <cstdint>

#include "lib/core/matrix.h"

namespace qk::cpu {

// Its address.
inline void *element(const Matrix &matrix, int64_t row, int64_t column) {
  return static_cast<std::byte *>(matrix.data) + matrix.index(row, column) * size_of(matrix.type);
}

}  // namespace qk::cpu
