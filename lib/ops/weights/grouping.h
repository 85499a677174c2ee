// From the group of each column to the stored columns and spans of lib/core/weight_format.h. This
// one mechanism serves activation order, groups of any size and shards that begin inside a group.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace qk {

// The groups that some columns use, numbered from 0 in their original order.
struct Groups {
  std::vector<int32_t> of_column;
  std::vector<int32_t> original;  // for each group, the number it had

  [[nodiscard]] int64_t count() const { return std::ssize(original); }

  // As in qk_weights_format: a size, QK_PER_CHANNEL, or 0 if they are irregular.
  [[nodiscard]] int64_t regular_size() const;
};

Groups renumber_groups(std::span<const int32_t> group_of_column);

struct StoredColumns {
  int64_t count = 0;
  int32_t span_columns = 0;
  std::vector<int32_t> group_of_span;
  std::vector<int32_t> column_map;  // empty if every column stays where it is
};

StoredColumns arrange_columns(const Groups &groups);

// The same with a column map, padded to `count`, in spans that divide those of `stored`.
StoredColumns pad_columns(const StoredColumns &stored, int64_t count, int32_t span_columns);

}  // namespace qk
