#include "lib/core/formats/format.h"

#include <algorithm>

#include "lib/core/error.h"

namespace qk {

FormatId format_named(std::string_view name) {
  const auto formats = all_formats();
  const auto found = std::ranges::find(formats, name, &FormatTraits::name);
  if (found == formats.end()) {
    fail(QK_INTERNAL_ERROR, "there is no format called ", name);
  }
  return static_cast<FormatId>(found - formats.begin());
}

}  // namespace qk
