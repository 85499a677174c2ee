#include "lib/cuda/weights/slices.h"

#include <algorithm>

namespace qk::cuda {
namespace {

constexpr int64_t kSliceBytes = int64_t{30} << 20;  // with the tables, one step of a pool's growth
constexpr int64_t kAddressBytes = sizeof(int64_t);

}  // namespace

Slices::Slices(const Queue &queue, int64_t stored_k, std::span<const CodeSource> sources)
    : queue_(queue), chosen_columns_(stored_k) {
  for (const CodeSource &source : sources) {
    cut(source);
  }
  int64_t bytes = 0;
  int64_t rows = 0;
  for (const Slice &slice : slices_) {
    bytes = std::max(bytes, slice.bytes);
    rows = std::max(rows, slice.rows.rows);
  }
  queue.pool().uploader().prepare(bytes);
  data_ = queue.allocate(bytes);
  row_bit_ = queue.allocate(rows * kAddressBytes);
  column_bit_ = queue.allocate(2 * stored_k * kAddressBytes);  // any high bits' follow
}

// Across whichever of rows and columns lie further apart, but never between the bits of a code.
void Slices::cut(const CodeSource &source) {
  const int64_t row_bits = std::ranges::max(std::span(source.row_bit, source.rows)) + 1;
  const auto end_of = [&](const int64_t *columns) {
    return columns == nullptr ? 0
                              : std::ranges::max(std::span(columns, chosen_columns_.size())) + 1;
  };
  const int64_t column_bits = std::max(end_of(source.column_bit), end_of(source.high_column_bit));
  const int64_t count = ceil_div(source.data_bytes, kSliceBytes);
  if (queue_.is_local(source.data)) {
    slices_.push_back({source, 0, column_bits, 0, 0});
  } else if (column_bits > row_bits && source.high_bits == 0) {
    const int64_t step = ceil_div(column_bits, count);
    for (int64_t first = 0; first < column_bits; first += step) {
      add(source, first, std::min(first + step, column_bits));
    }
  } else {
    const int64_t step = ceil_div(source.rows, count);
    for (int64_t first = 0; first < source.rows; first += step) {
      add(source.slice(first, std::min(step, source.rows - first)), 0, column_bits);
    }
  }
}

void Slices::add(const CodeSource &rows, int64_t first_column_bit, int64_t end_column_bit) {
  const auto [first_row_bit, last_row_bit] =
      std::ranges::minmax(std::span(rows.row_bit, rows.rows));
  const int64_t first_byte = (first_row_bit + first_column_bit) / 32 * 4;
  // A field may go on in a word that lies further along.
  const int64_t end_bit =
      last_row_bit + end_column_bit + rows.field_bits + std::max<int64_t>(rows.word_gap_bits, 0);
  const int64_t end_byte = std::min(round_up(end_bit, 32) / 8, rows.data_bytes);
  slices_.push_back({rows, first_column_bit, end_column_bit, first_byte, end_byte - first_byte});
}

CodeSource Slices::upload(const Slice &slice) {
  CodeSource source = slice.rows;
  std::transform(source.column_bit, source.column_bit + chosen_columns_.size(),
                 chosen_columns_.begin(), [&](int64_t bit) -> int64_t {
                   return bit >= slice.first_column_bit && bit < slice.end_column_bit ? bit
                                                                                      : kPadding;
                 });
  queue_.copy(column_bit_.get(), chosen_columns_.data(),
              std::ssize(chosen_columns_) * kAddressBytes);
  queue_.copy(row_bit_.get(), source.row_bit, source.rows * kAddressBytes);
  source.column_bit = static_cast<const int64_t *>(column_bit_.get());
  source.row_bit = static_cast<const int64_t *>(row_bit_.get());
  if (source.high_bits != 0) {
    auto *high = static_cast<int64_t *>(column_bit_.get()) + chosen_columns_.size();
    queue_.copy(high, source.high_column_bit, std::ssize(chosen_columns_) * kAddressBytes);
    source.high_column_bit = high;
  }
  if (slice.bytes > 0) {
    queue_.pool().uploader().copy(data_.get(), source.data + slice.first_byte, slice.bytes,
                                  queue_.stream());
    source.data = static_cast<const uint8_t *>(data_.get()) - slice.first_byte;
  }
  return source;
}

}  // namespace qk::cuda
