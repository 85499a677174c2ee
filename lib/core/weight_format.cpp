#include "lib/core/weight_format.h"

#include "lib/core/error.h"

namespace qk {

Codec integer_codec(int bits) {
  if (bits == 4) {
    return Codec::kInt4;
  }
  if (bits == 8) {
    return Codec::kInt8;
  }
  fail(bits > 0 && bits < 8 ? QK_UNSUPPORTED : QK_INVALID_ARGUMENT, "bits is ", bits,
       ", but must be 4 or 8");
}

}  // namespace qk
