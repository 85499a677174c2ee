// Parallel loops over the rows of a matrix.
#pragma once

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <optional>

#include "lib/core/matrix.h"
#include "lib/cpu/strips.h"
#include "lib/cpu/thread_pool.h"

namespace qk::cpu {

// Calls visit(row) for every row. `columns` tells how much work a row is.
template <typename Visit>
void for_each_row(ThreadPool &pool, int64_t rows, int64_t columns, const Visit &visit) {
  constexpr int64_t kElementsPerTask = 1 << 15;
  // Whole strips, since their rows share cache lines.
  const int64_t task_rows = round_up(ceil_div(kElementsPerTask, columns), kStripRows);
  pool.parallel_for(ceil_div(rows, task_rows), [&](int64_t task) {
    const int64_t end = std::min(rows, (task + 1) * task_rows);
    for (int64_t row = task * task_rows; row < end; ++row) {
      visit(row);
    }
  });
}

// As for_each_row, where visit(row) returns the column at which it failed, if any. Returns the
// failure in the lowest row, whichever thread was first.
template <typename Visit>
std::optional<Position> try_each_row(ThreadPool &pool, int64_t rows, int64_t columns,
                                     const Visit &visit) {
  std::mutex mutex;
  std::optional<Position> first;
  for_each_row(pool, rows, columns, [&](int64_t row) {
    if (const std::optional<int64_t> column = visit(row)) {
      const std::scoped_lock lock(mutex);
      if (!first || row < first->row) {
        first = Position{row, *column};
      }
    }
  });
  return first;
}

}  // namespace qk::cpu
