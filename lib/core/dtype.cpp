#include "lib/core/dtype.h"

#include <qkernels.h>

#include <ostream>

#include "lib/core/formats/scales.h"

namespace qk {

static_assert(DType{QK_FLOAT16} == DType::kFloat16 && DType{QK_BFLOAT16} == DType::kBFloat16 &&
              DType{QK_FLOAT32} == DType::kFloat32 && DType{QK_UINT8} == DType::kUInt8 &&
              DType{QK_INT8} == DType::kInt8 && DType{QK_INT32} == DType::kInt32 &&
              DType{QK_INT64} == DType::kInt64 && DType{QK_FLOAT8_E4M3} == DType::kFloat8E4M3 &&
              DType{QK_FLOAT8_E8M0} == DType::kFloat8E8M0);

std::ostream &operator<<(std::ostream &out, DType type) {
  switch (type) {
    case DType::kFloat16:
      return out << "float16";
    case DType::kBFloat16:
      return out << "bfloat16";
    case DType::kFloat32:
      return out << "float32";
    case DType::kUInt8:
      return out << "uint8";
    case DType::kInt8:
      return out << "int8";
    case DType::kInt32:
      return out << "int32";
    case DType::kInt64:
      return out << "int64";
    case DType::kFloat8E4M3:
      return out << "float8_e4m3fn";
    case DType::kFloat8E8M0:
      return out << "float8_e8m0fnu";
    default:
      return out << static_cast<int32_t>(type);
  }
}

double load_number(const void *data, DType type, int64_t index) {
  switch (type) {
    case DType::kInt32:
      return static_cast<const int32_t *>(data)[index];
    case DType::kInt64:
      return static_cast<double>(static_cast<const int64_t *>(data)[index]);
    default:
      return load_entry(data, type, index);
  }
}

}  // namespace qk
