#include "lib/core/formats/integer.h"

#include "lib/core/error.h"

namespace qk {

FormatId integer_format(int bits) {
  if (bits != 2 && bits != 3 && bits != 4 && bits != 8) {
    fail(bits > 0 && bits < 8 ? QK_UNSUPPORTED : QK_INVALID_ARGUMENT, "bits is ", bits,
         ", but must be 2, 3, 4 or 8");
  }
  return plain_integer_format(bits);
}

FormatId plain_integer_format(int bits) {
  if (bits < 2 || bits == 7 || bits > 8) {
    fail(bits > 0 && bits < 8 ? QK_UNSUPPORTED : QK_INVALID_ARGUMENT, "bits is ", bits,
         ", but must be 2, 3, 4, 5, 6 or 8");
  }
  return format_named("int" + std::to_string(bits));
}

}  // namespace qk
