#include "lib/import/importer.h"

#include <algorithm>

#include "lib/core/error.h"

namespace qk {

ImportedMatrix import_matrix(qk_layout layout, const ImportRequest &request) {
  if (layout == QK_LAYOUT_PLAIN) {
    return import_plain(request);
  }
  fail(QK_INVALID_ARGUMENT, "layout is ", layout, ", but must be QK_LAYOUT_PLAIN");
}

int64_t columns_per_group(int64_t group_size, int64_t k) {
  require(group_size > 0 || group_size == QK_PER_CHANNEL, "group_size is ", group_size,
          ", but must be positive, or QK_PER_CHANNEL (-1) for one group a row");
  return group_size == QK_PER_CHANNEL ? k : std::min(group_size, k);
}

}  // namespace qk
