#include "lib/core/formats/code_type.h"

#include <algorithm>
#include <array>

#include "lib/core/error.h"
#include "lib/core/formats/integer.h"

namespace qk {
namespace {

// In the order of their QK_CODES_* values, from 1.
constexpr auto kNames = std::to_array<std::string_view>({"e4m3", "e2m1", "nf4", "fp4", "iq4"});

}  // namespace

FormatId scalar_format(qk_code_type type, int bits) {
  if (type == QK_CODES_INTEGER) {
    return plain_integer_format(bits);
  }
  require(type >= 1 && type <= std::ssize(kNames), "code_type is ", type,
          ", but must be a QK_CODES_* value");
  const FormatId id = format_named(kNames[type - 1]);
  require(bits == 0 || bits == traits_of(id).bits, "bits is ", bits, ", but ", kNames[type - 1],
          " has ", traits_of(id).bits);
  return id;
}

qk_code_type code_type_of(FormatId id) {
  const auto *found = std::ranges::find(kNames, traits_of(id).name);
  return found == kNames.end() ? 0 : static_cast<int>(found - kNames.begin()) + 1;
}

}  // namespace qk
