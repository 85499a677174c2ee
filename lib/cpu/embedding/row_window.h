// The rows that a stretch of positions selects, checked once, so that the loops that add and
// prefetch them read plain pointers.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "lib/core/embedding/bags.h"

namespace qk::cpu {

class RowWindow {
 public:
  static constexpr int kMaxRun = 32;
  static constexpr int kAhead = 48;

  // Nothing from position `limit` on is read ahead.
  RowWindow(const Bags &bags, const TableView &table, int64_t limit)
      : indices_(bags.indices), table_(table), limit_(limit) {}

  // Stands for a pruned or bad row. Unlike null, it can be prefetched without a page walk.
  [[nodiscard]] const uint8_t *no_row() const { return reinterpret_cast<const uint8_t *>(this); }

  // Whether earlier runs have looked ahead to this position.
  [[nodiscard]] bool holds(int64_t position) const {
    return first_ <= position && position < first_ + count_;
  }

  // The rows of a run of 1 to kMaxRun positions, and of kAhead more.
  template <typename Report>
  const uint8_t *const *rows(Extent run, const Report &report) {
    if (!holds(run.begin)) {
      first_ = run.begin;
      count_ = 0;
    } else if (run.end + kAhead > first_ + kCapacity) {
      std::copy(&rows_[run.begin - first_], rows_.data() + count_, rows_.begin());
      count_ -= run.begin - first_;
      first_ = run.begin;
    }
    const int64_t wanted = run.end + kAhead - first_;
    if (wanted > count_) {
      select(std::min(round_up(wanted, kBatch), std::max(limit_, run.end) - first_), report);
      std::fill(rows_.data() + count_, rows_.data() + std::max(count_, wanted), no_row());
    }
    return &rows_[run.begin - first_];
  }

 private:
  static constexpr int kBatch = 8;  // a cache line of indices
  static constexpr int kCapacity = 512;
  static_assert(kCapacity % kBatch == 0 && kCapacity >= 2 * (kMaxRun + kAhead));

  // Until the window has `count` rows.
  template <typename Report>
  void select(int64_t count, const Report &report) {
    if (indices_.data != nullptr && table_.mapping == nullptr) {
      if (indices_.type == DType::kInt64) {
        select_plainly<int64_t>(count);
      } else {
        select_plainly<int32_t>(count);
      }
    }
    for (; count_ < count; ++count_) {
      const int64_t position = first_ + count_;
      const int64_t index = indices_.data == nullptr ? position : indices_[position];
      const int32_t row = select_row(table_, index, position, report);
      rows_[count_] = row == kNoRow ? no_row() : table_.row(row);
    }
  }

  // The common case, which stops at the first index that is not a row.
  template <typename Index>
  void select_plainly(int64_t count) {
    const Index *indices = static_cast<const Index *>(indices_.data) + first_;
    const TableView table = table_;
    int64_t i = count_;
    for (; i < count; ++i) {
      const int64_t index = indices[i];
      if (static_cast<uint64_t>(index) >= static_cast<uint64_t>(table.rows)) {
        break;
      }
      rows_[i] = table.row(static_cast<int32_t>(index));
      __builtin_prefetch(indices + i + 2 * kMaxRun);
    }
    count_ = i;
  }

  const Integers indices_;
  const TableView table_;
  const int64_t limit_;
  int64_t first_ = 0;  // the position of rows_[0]
  int64_t count_ = 0;
  std::array<const uint8_t *, kCapacity> rows_;
};

}  // namespace qk::cpu
