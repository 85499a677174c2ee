// A view of indices, whose width is known only at run time.
#pragma once

#include <cstdint>

#include "lib/core/dtype.h"

namespace qk {

struct Integers {
  const void *data = nullptr;
  DType type = DType::kNone;  // kInt32 or kInt64

  [[nodiscard]] QK_HOST_DEVICE const void *address(int64_t i) const {
    return static_cast<const char *>(data) + i * (type == DType::kInt64 ? 8 : 4);
  }
  QK_HOST_DEVICE int64_t operator[](int64_t i) const {
    return type == DType::kInt64 ? static_cast<const int64_t *>(data)[i]
                                 : static_cast<const int32_t *>(data)[i];
  }
};

}  // namespace qk
