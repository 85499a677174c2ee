// The ways in which layouts give each column its group. `scales` names the tensor that says how
// many groups there are.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "lib/import/importer.h"

namespace qk {

// Refuses a group_size that makes another number of groups.
void require_group_count(int64_t group_size, int64_t k, int64_t groups, std::string_view scales);

// Runs of group_size columns, of which the last may be short. One group needs no group_size.
std::vector<int32_t> consecutive_groups(int64_t group_size, int64_t k, int64_t groups,
                                        std::string_view scales);

// Runs of equal length. The group_size may be 0, and must otherwise agree.
std::vector<int32_t> equal_groups(int64_t group_size, int64_t k, int64_t groups,
                                  std::string_view scales);

// Runs of group_size columns if there is one, and else of equal length.
std::vector<int32_t> stated_or_equal_groups(int64_t group_size, int64_t k, int64_t groups,
                                            std::string_view scales);

// The elements of an int32 or int64 vector. `meaning` is as in Tensor::row_vector.
std::vector<int64_t> read_integers(const ImportRequest &request, const Tensor &tensor,
                                   int64_t count, std::string_view meaning);

// From the elements of the tensor `name`. Refuses one that is no group.
std::vector<int32_t> listed_groups(const std::vector<int64_t> &indices, std::string_view name,
                                   int64_t groups, std::string_view scales);

}  // namespace qk
