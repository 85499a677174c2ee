// Embedding bags. Rows lie anywhere in a large table, so each misses the TLB as well as the cache,
// and page walks are most of the time. A prefetch cannot retire before its walk ends, so the fewer
// instructions lie between two prefetches, the more walks overlap. Hence indices are checked ahead,
// and a run of rows is summed in registers by a loop that does little else:
//
//   index -> RowWindow -> second-level cache -> first-level cache -> sums of a run -> of the bag
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "lib/core/embedding/bags.h"
#include "lib/cpu/element.h"
#include "lib/cpu/embedding/row_decoder.h"
#include "lib/cpu/embedding/row_window.h"
#include "lib/cpu/kernel_set.h"
#include "lib/cpu/processor.h"
#include "lib/cpu/simd/column.h"
#include "lib/cpu/simd/convert.h"

namespace qk::cpu {

// Pools the columns from `first_column` of one bag after another.
template <typename Simd, int kBits, bool kMax>
class BagPooler {
 public:
  static constexpr int kMaxColumns = 2048;

  // Nothing from position `limit` on is prefetched.
  BagPooler(const Bags &bags, const Feature &feature, int first_column, int64_t limit)
      : bags_(bags),
        format_(feature.table.format),
        y_column_(feature.first_column + first_column),
        columns_(std::min(kMaxColumns, format_.dim - first_column)),
        codes_at_(format_.codes_at() + first_column * kBits / 8),
        window_(bags, feature.table, limit) {}

  // Bags are numbered through all features.
  template <typename Report>
  void pool(int bag, int y_row, const Report &report) {
    const Extent extent = bags_.extent(bag, report);
    for (int64_t begin = extent.begin; begin < extent.end; begin += RowWindow::kMaxRun) {
      const Extent positions{begin, std::min(begin + RowWindow::kMaxRun, extent.end)};
      const bool prefetched = window_.holds(begin);
      const Run run{.rows = window_.rows(positions, report),
                    .length = positions.length(),
                    .weights = bags_.weights != nullptr ? bags_.weights + begin : nullptr,
                    .starts_bag = begin == extent.begin};
      if (!prefetched) {
        touch(run.rows, kFar, codes_at_);
        touch(run.rows, kFar, format_.bytes() - 1);
      }
      if (format_.bytes() > kMaxNarrowBytes) {
        touch(run.rows + kFar, run.length, codes_at_);
      }
      add_from<Simd::kBagRegisters>(run, 0);
    }
    store(y_row, extent.length());
  }

 private:
  using Floats = typename Simd::Floats;
  using Decoder = RowDecoder<Simd, kBits>;
  static constexpr int kLanes = Simd::kLanes;
  static constexpr int kVectorBytes = Decoder::kVectorBytes;
  // Rows ahead, for each level of the cache.
  static constexpr int kFar = RowWindow::kAhead;
  static constexpr int kNear = 8;
  static constexpr int kToSecondLevel = 2;
  static constexpr int kToFirstLevel = 3;
  // Wider rows keep the loop's prefetches too far apart, so their walks start in a burst.
  static constexpr int kMaxNarrowBytes = 2 * kCacheLine;

  struct Run {
    const uint8_t *const *rows;
    int64_t length;
    const float *weights;
    bool starts_bag;
  };

  static void touch(const uint8_t *const *rows, int64_t count, int byte) {
    for (int64_t i = 0; i < count; ++i) {
      __builtin_prefetch(rows[i] + byte, 0, kToSecondLevel);
    }
  }

  // The codes of kVectors, and the scale and bias that may lie before or after them.
  template <int kVectors, int kLevel>
  static void prefetch(const uint8_t *first, const uint8_t *last) {
    QK_UNROLL
    for (int at = 0; at < kVectors * kVectorBytes; at += kCacheLine) {
      __builtin_prefetch(first + at, 0, kLevel);
    }
    __builtin_prefetch(last, 0, kLevel);
  }

  // The vectors from this one on, in as few passes as the registers allow.
  template <int kVectors>
  void add_from(const Run &run, int vector) {
    for (; vector + kVectors <= columns_ / kLanes; vector += kVectors) {
      add<kVectors>(run, vector);
    }
    if constexpr (kVectors > 1) {
      add_from<kVectors / 2>(run, vector);
    } else if (columns_ % kLanes != 0) {
      add<1, /*kPartial=*/true>(run, vector);
    }
  }

  template <int kVectors, bool kPartial = false>
  [[gnu::flatten, gnu::noinline]] void add(const Run &run, int first) {
    std::array<Floats, kVectors> sums;
    QK_UNROLL
    for (Floats &sum : sums) {
      sum = Decoder::broadcast(kMax ? NAN : 0);
    }
    const int64_t codes_at = codes_at_ + first * kVectorBytes;
    const int64_t affine_at = format_.affine_at();
    const int64_t from = codes_at - format_.codes_at();
    const int64_t to = from + kVectors * kVectorBytes + format_.affine_bytes() - 1;
    for (int64_t position = 0; position < run.length; ++position) {
      const uint8_t *far = run.rows[position + kFar];
      const uint8_t *near = run.rows[position + kNear];
      prefetch<kVectors, kToSecondLevel>(far + from, far + to);
      prefetch<kVectors, kToFirstLevel>(near + from, near + to);

      const uint8_t *bytes = run.rows[position];
      if (bytes == window_.no_row()) [[unlikely]] {
        continue;
      }
      const Decoder row(bytes + affine_at, format_.tbe,
                        run.weights != nullptr ? run.weights + position : nullptr);
      QK_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        const uint8_t *codes = bytes + codes_at + i * kVectorBytes;
        sums[i] = pooled(sums[i],
                         kPartial ? row.last_values(codes, columns_ % kLanes) : row.values(codes));
      }
    }
    QK_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      sums_[first + i] = run.starts_bag ? sums[i] : pooled(sums_[first + i], sums[i]);
    }
  }

  static Floats pooled(Floats sums, Floats values) {
    if constexpr (kMax) {
      return ((values > sums) | (sums != sums)) ? values : sums;  // NOLINT(misc-redundant-*)
    }
    return sums + values;
  }

  void store(int y_row, int64_t length) {
    for (int i = 0; i * kLanes < columns_; ++i) {
      sums_[i] = length == 0 ? Floats{} : Decoder::in_order(sums_[i]);
    }
    auto *results = reinterpret_cast<float *>(sums_.data());
    bags_.finish(results, columns_, length);
    narrow<Simd>(results, columns_, bags_.y.type, element(bags_.y, y_row, y_column_));
  }

  const Bags bags_;
  const RowFormat format_;
  const int y_column_;
  const int columns_;
  const int codes_at_;
  RowWindow window_;
  alignas(kCacheLine) std::array<Floats, kMaxColumns / kLanes> sums_;
};

template <typename Simd, int kBits, bool kMax>
[[gnu::flatten]] void pool_bags(const Bags &bags, const Feature &feature, int first_row,
                                int end_row, qk_fault &fault) {
  using Pooler = BagPooler<Simd, kBits, kMax>;
  const auto report = [&](qk_fault_kind kind, int64_t position, int64_t value) {
    if (fault.kind == QK_FAULT_NONE) {
      fault = {0, kind, position, value, feature.number};
    }
  };
  const auto first_bag = static_cast<int>(feature.number * bags.y.rows);
  const int64_t limit = std::min(bags.start(first_bag + end_row), bags.index_count);
  for (int column = 0; column < feature.table.format.dim; column += Pooler::kMaxColumns) {
    Pooler pooler(bags, feature, column, limit);
    for (int row = first_row; row < end_row; ++row) {
      pooler.pool(first_bag + row, row, report);
    }
  }
}

template <typename Simd, bool kMax>
BagKernel bag_kernel_for(int bits) {
  switch (bits) {
    case 2:
      return &pool_bags<Simd, 2, kMax>;
    case 4:
      return &pool_bags<Simd, 4, kMax>;
    case 8:
      return &pool_bags<Simd, 8, kMax>;
    default:
      return &pool_bags<Simd, 16, kMax>;
  }
}

template <typename Simd>
BagKernel bag_kernel(const RowFormat &format, Pooling pooling) {
  if constexpr (requires { Simd::narrower_kernels(); }) {
    if (format.dim % Simd::kLanes != 0) {
      return Simd::narrower_kernels().bag_kernel(format, pooling);
    }
  }
  return pooling == Pooling::kMax ? bag_kernel_for<Simd, true>(format.bits)
                                  : bag_kernel_for<Simd, false>(format.bits);
}

}  // namespace qk::cpu
