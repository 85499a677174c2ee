// Embedding bags. Rows lie anywhere in a large table, so each misses the TLB as well as the cache.
// A position therefore passes three stages, which run on across the ends of bags:
//
//   select   its row is found, and the first line prefetched, in bursts whose page walks overlap
//   fetch    the other lines are prefetched, now that the page is in the TLB
//   add      the row joins the bag's sums, which stay in the first-level cache, with three others
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "lib/core/bags.h"
#include "lib/cpu/kernel_set.h"
#include "lib/cpu/simd/column.h"
#include "lib/cpu/simd/convert.h"

namespace qk::cpu {

// Pools the columns from `first_column` of one bag after another.
template <typename Simd, int kBits, bool kMax>
class BagPooler {
 public:
  static constexpr int kMaxColumns = 2048;

  BagPooler(const Bags &bags, const Feature &feature, int first_column)
      : bags_(bags),
        table_(feature.table),
        y_column_(feature.first_column + first_column),
        columns_(std::min(kMaxColumns, table_.format.dim - first_column)),
        affine_at_(table_.format.affine_at()),
        codes_at_(table_.format.codes_at() + first_column * kBits / 8),
        fetch_from_(first_column == 0 ? 0 : codes_at_),
        fetch_to_(std::min(codes_at_ + kMaxColumns * kBits / 8, table_.format.bytes())) {}

  // Bags are numbered through all features. Nothing from position `limit` on is prefetched.
  template <typename Report>
  void pool(int bag, int y_row, int64_t limit, const Report &report) {
    const Extent extent = bags_.extent(bag, report);
    std::fill_n(sums_.begin(), round_up(columns_, kLanes), kMax ? NAN : 0);
    if (extent.begin != position_) {
      position_ = fetched_ = selected_ = extent.begin;
    }
    while (position_ < extent.end) {
      if (selected_ - position_ < kSelectAhead) {
        const int64_t wanted = std::max(selected_ + kBurstRows, position_ + kSelectAhead);
        select_rows(std::min(wanted, std::max(limit, extent.end)), report);
      }
      fetch_rows(std::min(position_ + kFetchAhead, selected_));
      if (position_ + kGroupRows <= std::min(extent.end, selected_) && have_rows(kGroupRows)) {
        add<kGroupRows>();
        position_ += kGroupRows;
      } else {
        if (have_rows(1)) {
          add<1>();
        }
        ++position_;
      }
    }
    store(y_row, extent.length());
  }

 private:
  using Floats = typename Simd::Floats;
  using Words = typename Simd::Words;
  static constexpr int kLanes = Simd::kLanes;
  static constexpr int kVectorBytes = kLanes * kBits / 8;
  static constexpr int kGroupRows = 4;
  static constexpr int kFetchAhead = 16;
  static constexpr int kSelectAhead = 32;
  static constexpr int kBurstRows = 16;
  static constexpr int kRingRows = 128;
  static_assert(kSelectAhead + kBurstRows <= kRingRows);
  static constexpr int kCacheLine = 64;
  static constexpr int kToSecondLevel = 2;

  struct Row {
    const uint8_t *codes;
    Affine affine;  // times the sample's weight
  };

  template <typename Report>
  void select_rows(int64_t end, const Report &report) {
    for (int64_t position = selected_; position < end; ++position) {
      const int32_t row = select_row(table_, bags_.index(position), position, report);
      ring_[position & (kRingRows - 1)] = row;
      __builtin_prefetch(table_.row(std::max(row, 0)) + fetch_from_, 0, kToSecondLevel);
    }
    selected_ = end;
  }

  void fetch_rows(int64_t end) {
    for (int64_t position = fetched_; position < end; ++position) {
      const uint8_t *bytes = table_.row(std::max(row_at(position), 0));
      for (int at = fetch_to_ - 1; at > fetch_from_; at -= kCacheLine) {
        __builtin_prefetch(bytes + at);
      }
    }
    fetched_ = end;
  }

  [[nodiscard]] int32_t row_at(int64_t position) const { return ring_[position & (kRingRows - 1)]; }

  // Whether none of the next positions is skipped.
  [[nodiscard]] bool have_rows(int count) const {
    int32_t signs = 0;
    for (int i = 0; i < count; ++i) {
      signs |= row_at(position_ + i);
    }
    return signs >= 0;
  }

  [[nodiscard]] Row open_row(int64_t position) const {
    const float weight = bags_.weight(position);
    const uint8_t *bytes = table_.row(row_at(position));
    const uint8_t *stored = bytes + affine_at_;
    Affine affine{1, 0};
    if (kBits == 8 && !table_.format.tbe) {
      affine = load_unaligned<Affine>(stored);
    } else if (kBits < 16) {
      affine = Simd::load_affine16(stored);
    }
    return {bytes + codes_at_, {affine.scale * weight, affine.bias * weight}};
  }

  static Floats broadcast(float value) { return value - Floats{}; }

  static Floats decode(const uint8_t *codes) {
    if constexpr (kBits == 16) {
      return Simd::load_float16(load_unaligned<std::array<uint16_t, kLanes>>(codes).data());
    } else if constexpr (kBits == 8) {
      return Simd::load_bytes(codes);
    } else if constexpr (kVectorBytes > sizeof(uint32_t)) {
      return Simd::load_nibbles(codes);
    } else {
      uint32_t word = 0;
      std::memcpy(&word, codes, kVectorBytes);
      Words shifts;
      for (int lane = 0; lane < kLanes; ++lane) {
        shifts[lane] = lane * kBits;
      }
      using Integers = decltype(shifts < shifts);  // signed, which converts in one instruction
      const Words fields = (word + Words{}) >> shifts & ((1U << kBits) - 1);
      return __builtin_convertvector(__builtin_convertvector(fields, Integers), Floats);
    }
  }

  // A vector of the last `bytes` codes of a row, which may end where the table's memory does.
  static Floats decode_last(const uint8_t *codes, int bytes) {
    std::array<uint8_t, kVectorBytes> padded{};
    std::memcpy(padded.data(), codes, bytes);
    return decode(padded.data());
  }

  // The rows of the next positions.
  template <int kRows>
  void add() {
    std::array<Row, kRows> rows;
    float biases = 0;
    QK_UNROLL
    for (int i = 0; i < kRows; ++i) {
      rows[i] = open_row(position_ + i);
      biases += rows[i].affine.bias;
    }
    const auto add_vector = [&](int vector, const auto &load) {
      Floats sums = sums_of(vector);
      // Codes are never negative, so without the biases their sum would grow and lose bits.
      Floats values = broadcast(biases);
      QK_UNROLL
      for (const Row &row : rows) {
        values =
            Simd::multiply_add(load(row.codes + vector * kVectorBytes), broadcast(row.affine.scale),
                               kMax ? broadcast(row.affine.bias) : values);
        if constexpr (kMax) {
          sums = (values > sums) | (sums != sums) ? values : sums;  // NOLINT(misc-redundant-*)
        }
      }
      sums = kMax ? sums : sums + values;
      std::memcpy(&sums_[vector * kLanes], &sums, sizeof sums);
    };
    const int vectors = columns_ / kLanes;
    for (int vector = 0; vector < vectors; ++vector) {
      add_vector(vector, [&](const uint8_t *codes) { return decode(codes); });
    }
    if (const int bytes = columns_ % kLanes * kBits / 8; bytes > 0) {
      add_vector(vectors, [bytes](const uint8_t *codes) { return decode_last(codes, bytes); });
    }
  }

  [[nodiscard]] Floats sums_of(int vector) const {
    Floats sums;
    std::memcpy(&sums, &sums_[vector * kLanes], sizeof sums);
    return sums;
  }

  void store(int y_row, int64_t length) {
    bags_.finish(sums_.data(), columns_, length);
    const Matrix &y = bags_.y;
    narrow<Simd>(sums_.data(), columns_, y.type,
                 static_cast<char *>(y.data) + y.index(y_row, y_column_) * size_of(y.type));
  }

  const Bags bags_;
  const TableView table_;
  const int y_column_;
  const int columns_;
  const int affine_at_;
  const int codes_at_;
  const int fetch_from_;  // the bytes of a row that are prefetched
  const int fetch_to_;
  int64_t position_ = 0;  // the next position to be added, fetched and selected
  int64_t fetched_ = 0;
  int64_t selected_ = 0;
  std::array<int32_t, kRingRows> ring_;  // the selected rows
  alignas(kCacheLine) std::array<float, kMaxColumns> sums_;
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
    Pooler pooler(bags, feature, column);
    for (int row = first_row; row < end_row; ++row) {
      pooler.pool(first_bag + row, row, limit, report);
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
  if constexpr (requires { Simd::wider_bag_kernel(format, pooling); }) {
    if (const BagKernel wider = Simd::wider_bag_kernel(format, pooling)) {
      return wider;
    }
  }
  return pooling == Pooling::kMax ? bag_kernel_for<Simd, true>(format.bits)
                                  : bag_kernel_for<Simd, false>(format.bits);
}

}  // namespace qk::cpu
