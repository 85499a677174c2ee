// A call of qk_embedding_bag, and the one reading of its offsets and indices that backends share.
//
// Nothing here follows a bad value. It goes to `report(kind, position, value)` instead.
#pragma once

#include <qkernels.h>

#include <cstdint>
#include <span>

#include "lib/core/embedding/rows.h"
#include "lib/core/integers.h"
#include "lib/core/matrix.h"

namespace qk {

inline constexpr int64_t kMaxBags = 1 << 30;  // of all features together
inline constexpr int32_t kNoRow = -1;

inline constexpr int kNoFeature = -1;  // in the fault of any other call

enum class Pooling : int32_t { kSum = QK_POOL_SUM, kMean = QK_POOL_MEAN, kMax = QK_POOL_MAX };

// Positions in the indices.
struct Extent {
  int64_t begin = 0;
  int64_t end = 0;

  [[nodiscard]] QK_HOST_DEVICE int64_t length() const { return end - begin; }
};

struct Feature {
  TableView table;
  int32_t number = 0;
  int32_t first_column = 0;  // in y
};

// Bags are numbered through all features: y.rows of the first, then as many of the next.
struct Bags {
  Integers indices{};  // null data: each index is its own position
  Integers offsets{};  // null data: every bag has fixed_length positions
  const float *weights = nullptr;
  int64_t index_count = 0;
  int64_t fixed_length = 0;
  int32_t offset_count = 0;
  Pooling pooling = Pooling::kSum;
  Matrix y;

  [[nodiscard]] bool is_lookup() const { return offsets.data == nullptr && fixed_length == 1; }

  // Unchecked. `bag` may be one past the last.
  [[nodiscard]] QK_HOST_DEVICE int64_t start(int bag) const {
    if (bag < offset_count) {
      return offsets[bag];
    }
    return offsets.data == nullptr ? bag * fixed_length : index_count;
  }

  // A bag with a bad offset is empty.
  template <typename Report>
  [[nodiscard]] QK_HOST_DEVICE Extent extent(int bag, const Report &report) const {
    return checked(bag, start(bag), start(bag + 1), report);
  }

  // The same, from starts that have been loaded.
  template <typename Report>
  [[nodiscard]] QK_HOST_DEVICE Extent checked(int bag, int64_t begin, int64_t end,
                                              const Report &report) const {
    if (0 <= begin && begin <= end && end <= index_count) {
      return {begin, end};
    }
    const bool begins_well = 0 <= begin && begin <= index_count;
    report(QK_FAULT_OFFSET, begins_well ? bag + 1 : bag, begins_well ? end : begin);
    return {};
  }

  [[nodiscard]] QK_HOST_DEVICE int64_t index(int64_t position) const {
    return indices.data == nullptr ? position : indices[position];
  }

  [[nodiscard]] QK_HOST_DEVICE float weight(int64_t position) const {
    return weights == nullptr ? 1 : weights[position];
  }

  // Turns sums or maxima over a bag into results. Maxima start as NaN, which any value replaces.
  QK_HOST_DEVICE void finish(float *pooled, int columns, int64_t length) const {
    if (pooling == Pooling::kMax) {
      for (int i = 0; i < columns; ++i) {
        pooled[i] = std::isnan(pooled[i]) ? 0 : pooled[i];
      }
    } else if (pooling == Pooling::kMean && length > 1) {
      const float share = 1 / static_cast<float>(length);
      for (int i = 0; i < columns; ++i) {
        pooled[i] *= share;
      }
    }
  }
};

// The row that the index at `position` selects, or kNoRow if it is pruned or bad.
template <typename Report>
QK_HOST_DEVICE int32_t select_row(const TableView &table, int64_t index, int64_t position,
                                  const Report &report) {
  if (table.mapping == nullptr && static_cast<uint64_t>(index) < static_cast<uint32_t>(table.rows))
      [[likely]] {
    return static_cast<int32_t>(index);
  }
  const bool pruned = table.mapping != nullptr && (table.mapping_size > 1 || table.mapping[0] != 0);
  if (static_cast<uint64_t>(index) >=
      static_cast<uint64_t>(pruned ? table.mapping_size : table.rows)) {
    if (index != kNoRow || !table.format.tbe) {
      report(QK_FAULT_INDEX, position, index);
    }
    return kNoRow;
  }
  if (!pruned) {
    return static_cast<int32_t>(index);
  }
  const int32_t row = table.mapping[index];
  if (row < kNoRow || row >= table.rows) {
    report(QK_FAULT_MAPPING, index, row);
    return kNoRow;
  }
  return row;
}

struct IgnoreFaults {
  QK_HOST_DEVICE void operator()(qk_fault_kind /*kind*/, int64_t /*position*/,
                                 int64_t /*value*/) const {}
};

struct BagCall {
  Bags bags;
  std::span<const Feature> features;
  qk_fault *fault = nullptr;  // the caller's record, if any
  void *workspace = nullptr;  // as in GemmCall
  int64_t workspace_bytes = 0;
};

// Throws QK_BAD_INDEX.
[[noreturn]] void fail_with(const qk_fault &fault);

// Writes a fault to the caller's record in host memory, unless that has one. With none, it fails.
void deliver(qk_fault fault, qk_fault *record);

}  // namespace qk
