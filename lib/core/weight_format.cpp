#include "lib/core/weight_format.h"

#include "lib/core/error.h"

namespace qk {

const char *name_of(Codec codec) {
  switch (codec) {
    case Codec::kInt2:
      return "int2";
    case Codec::kInt3:
      return "int3";
    case Codec::kInt4:
      return "int4";
    case Codec::kInt8:
      return "int8";
    case Codec::kE8P:
      return "E8P12";
    case Codec::kE8PResidual3:
      return "E8P12RVQ3B";
    case Codec::kE8PResidual4:
      return "E8P12RVQ4B";
  }
  return "an unknown codec";
}

Codec integer_codec(int bits) {
  if (bits != 2 && bits != 3 && bits != 4 && bits != 8) {
    fail(bits > 0 && bits < 8 ? QK_UNSUPPORTED : QK_INVALID_ARGUMENT, "bits is ", bits,
         ", but must be 2, 3, 4 or 8");
  }
  return Codec{bits};
}

}  // namespace qk
