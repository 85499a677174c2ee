#include "lib/import/groups.h"

#include "lib/core/error.h"
#include "lib/import/codes.h"

namespace qk {
namespace {

std::vector<int32_t> runs_of(int64_t size, int64_t k) {
  return tabulate(k, [size](int64_t column) { return static_cast<int32_t>(column / size); });
}

}  // namespace

void require_group_count(int64_t group_size, int64_t k, int64_t groups, std::string_view scales) {
  const int64_t made = ceil_div(k, columns_per_group(group_size, k));
  require(groups == made, "tensor '", scales, "' has ", groups, " groups a row, but k = ", k,
          " with a group_size of ", group_size, " makes ", made);
}

std::vector<int32_t> consecutive_groups(int64_t group_size, int64_t k, int64_t groups,
                                        std::string_view scales) {
  if (group_size == 0 && groups == 1) {
    return runs_of(k, k);
  }
  require_group_count(group_size, k, groups, scales);
  return runs_of(columns_per_group(group_size, k), k);
}

std::vector<int32_t> equal_groups(int64_t group_size, int64_t k, int64_t groups,
                                  std::string_view scales) {
  require(k % groups == 0, "tensor '", scales, "' has ", groups,
          " groups a row, but that must divide k = ", k);
  const int64_t size = k / groups;
  require(group_size == 0 || columns_per_group(group_size, k) == size, "group_size is ", group_size,
          ", but tensor '", scales, "' cuts k = ", k, " into groups of ", size);
  return runs_of(size, k);
}

std::vector<int32_t> stated_or_equal_groups(int64_t group_size, int64_t k, int64_t groups,
                                            std::string_view scales) {
  return group_size != 0 ? consecutive_groups(group_size, k, groups, scales)
                         : equal_groups(0, k, groups, scales);
}

std::vector<int64_t> read_integers(const ImportRequest &request, const Tensor &tensor,
                                   int64_t count, std::string_view meaning) {
  tensor.require_type({DType::kInt32, DType::kInt64});
  const Matrix vector = request.on_host(tensor.row_vector(count, meaning));
  return tabulate(vector.columns, [&](int64_t i) -> int64_t {
    const int64_t at = vector.index(0, i);
    return vector.type == DType::kInt32 ? static_cast<const int32_t *>(vector.data)[at]
                                        : static_cast<const int64_t *>(vector.data)[at];
  });
}

std::vector<int32_t> listed_groups(const std::vector<int64_t> &indices, std::string_view name,
                                   int64_t groups, std::string_view scales) {
  return tabulate(std::ssize(indices), [&](int64_t column) {
    const int64_t group = indices[column];
    require(group >= 0 && group < groups, name, "[", column, "] is ", group,
            ", but must be from 0 to ", groups - 1, ", since ", scales, " has ", groups, " groups");
    return static_cast<int32_t>(group);
  });
}

}  // namespace qk
