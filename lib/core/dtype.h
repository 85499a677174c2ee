// Element types, and access to elements whose type is known only at run time.
#pragma once

#include <cstdint>
#include <iosfwd>

#include "lib/core/float16.h"

namespace qk {

// The values of qk_dtype. Kernels include this, and need not be rebuilt when the public header
// changes.
enum class DType : int32_t {
  kNone = 0,
  kFloat16 = 1,
  kBFloat16 = 2,
  kFloat32 = 3,
  kUInt8 = 4,
  kInt8 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kFloat8E4M3 = 8,
  kFloat8E8M0 = 9,
};

// 0 for kNone and for values that name no type.
QK_HOST_DEVICE constexpr int size_of(DType type) {
  switch (type) {
    case DType::kUInt8:
    case DType::kInt8:
    case DType::kFloat8E4M3:
    case DType::kFloat8E8M0:
      return 1;
    case DType::kFloat16:
    case DType::kBFloat16:
      return 2;
    case DType::kFloat32:
    case DType::kInt32:
      return 4;
    case DType::kInt64:
      return 8;
    default:
      return 0;
  }
}

QK_HOST_DEVICE constexpr bool is_float(DType type) {
  return type == DType::kFloat16 || type == DType::kBFloat16 || type == DType::kFloat32;
}

QK_HOST_DEVICE constexpr bool is_float8(DType type) {
  return type == DType::kFloat8E4M3 || type == DType::kFloat8E8M0;
}

std::ostream &operator<<(std::ostream &out, DType type);

// These three take a float type.
QK_HOST_DEVICE float load_float(const void *data, DType type, int64_t index) {
  if (type == DType::kFloat32) {
    return static_cast<const float *>(data)[index];
  }
  const uint16_t bits = static_cast<const uint16_t *>(data)[index];
  return type == DType::kFloat16 ? float16_to_float(bits) : bfloat16_to_float(bits);
}

QK_HOST_DEVICE void store_float(void *data, DType type, int64_t index, float value) {
  if (type == DType::kFloat32) {
    static_cast<float *>(data)[index] = value;
  } else {
    static_cast<uint16_t *>(data)[index] =
        type == DType::kFloat16 ? float_to_float16(value) : float_to_bfloat16(value);
  }
}

QK_HOST_DEVICE float round_to(DType type, float value) {
  if (type == DType::kFloat32) {
    return value;
  }
  return type == DType::kFloat16 ? float16_to_float(float_to_float16(value))
                                 : bfloat16_to_float(float_to_bfloat16(value));
}

// Any type. Integers beyond 2^53 are rounded.
double load_number(const void *data, DType type, int64_t index);

}  // namespace qk
