#include "lib/ops/weights/grouping.h"

#include <qkernels.h>

#include <algorithm>
#include <numeric>

#include "lib/core/weight_format.h"

namespace qk {

int64_t Groups::regular_size() const {
  if (count() == 1) {
    return QK_PER_CHANNEL;
  }
  const int64_t size = std::max<int64_t>(std::ranges::count(of_column, 0), 1);
  for (int64_t column = 0; column < std::ssize(of_column); ++column) {
    if (of_column[column] != column / size) {
      return 0;
    }
  }
  return size;
}

Groups renumber_groups(std::span<const int32_t> group_of_column) {
  constexpr int32_t kUnused = -1;
  const auto [least, greatest] = std::ranges::minmax(group_of_column);
  std::vector<int32_t> numbers(greatest - least + 1, kUnused);
  for (const int32_t group : group_of_column) {
    numbers[group - least] = 0;
  }
  Groups groups;
  for (int32_t group = least; group <= greatest; ++group) {
    if (numbers[group - least] != kUnused) {
      numbers[group - least] = static_cast<int32_t>(groups.count());
      groups.original.push_back(group);
    }
  }
  groups.of_column.reserve(group_of_column.size());
  for (const int32_t group : group_of_column) {
    groups.of_column.push_back(numbers[group - least]);
  }
  return groups;
}

StoredColumns arrange_columns(const Groups &groups) {
  const int64_t k = std::ssize(groups.of_column);
  if (groups.count() == 1) {
    return {.count = k, .span_columns = 0, .group_of_span = {0}, .column_map = {}};
  }

  std::vector<int64_t> sizes(groups.count());
  for (const int32_t group : groups.of_column) {
    ++sizes[group];
  }
  StoredColumns stored;
  stored.span_columns = kMaxSpan;
  std::vector<int64_t> next_place(groups.count());
  for (int64_t group = 0; group < groups.count(); ++group) {
    next_place[group] = stored.count;
    stored.span_columns = static_cast<int32_t>(std::gcd(stored.span_columns, stored.count));
    stored.count += round_up(sizes[group], kMinSpan);
  }

  stored.group_of_span.resize(ceil_div(stored.count, stored.span_columns));
  stored.column_map.assign(stored.count, kPadding);
  bool moved = false;
  for (int64_t column = 0; column < k; ++column) {
    const int32_t group = groups.of_column[column];
    const int64_t place = next_place[group]++;
    stored.column_map[place] = static_cast<int32_t>(column);
    stored.group_of_span[place / stored.span_columns] = group;
    moved = moved || place != column;
  }
  if (!moved) {
    stored.count = k;
    stored.column_map.clear();
  }
  return stored;
}

StoredColumns pad_columns(const StoredColumns &stored, int64_t count, int32_t span_columns) {
  StoredColumns padded{count, span_columns, {}, stored.column_map};
  if (padded.column_map.empty()) {
    padded.column_map.resize(stored.count);
    std::iota(padded.column_map.begin(), padded.column_map.end(), 0);
  }
  padded.column_map.resize(count, kPadding);
  for (int64_t place = 0; place < count; place += span_columns) {
    const int64_t own = std::min(place, stored.count - 1);  // padding joins the last group
    padded.group_of_span.push_back(
        stored.group_of_span[stored.span_columns == 0 ? 0 : own / stored.span_columns]);
  }
  return padded;
}

}  // namespace qk
