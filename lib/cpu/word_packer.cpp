#include "lib/cpu/word_packer.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "lib/core/formats/integer.h"
#include "lib/cpu/step_codes.h"

namespace qk::cpu {
namespace {

constexpr int kWordBits = 32;
constexpr int kNibbles = kWordBits / 4;

int64_t byte_of_word(int64_t bit) { return bit / kWordBits * int64_t{sizeof(uint32_t)}; }

uint32_t load_word(const uint8_t *address) {
  uint32_t word = 0;
  std::memcpy(&word, address, sizeof word);
  return word;
}

bool all_begin_at_multiples(std::span<const int64_t> addresses, int bits) {
  return std::ranges::all_of(
      addresses, [bits](int64_t bit) { return bit == kPadding || (bit & (bits - 1)) == 0; });
}

bool fill_words_in_order(std::span<const int64_t> column_bit, int bits) {
  int64_t word = 0;
  for (int64_t column = 0; column < std::ssize(column_bit); ++column) {
    const int64_t shift = column * bits % kWordBits;
    word = shift == 0 ? column_bit[column] : word;
    if (word % kWordBits != 0 || column_bit[column] != word + shift) {
      return false;
    }
  }
  return std::ssize(column_bit) * bits % kWordBits == 0;
}

// Nibble j of words[i][x] changes places with nibble i of words[j][x], by swapping ever smaller
// corners.
template <size_t kCount>
void transpose_nibbles(std::array<std::array<uint32_t, kCount>, kNibbles> &words) {
#pragma GCC unroll 3
  for (int size = kNibbles / 2; size > 0; size /= 2) {
    const uint32_t low = UINT32_MAX / ((1U << 4 * size) + 1);
#pragma GCC unroll 8
    for (int i = 0; i < kNibbles; ++i) {
      for (size_t x = 0; (i & size) == 0 && x < kCount; ++x) {
        const uint32_t differing = (words[i][x] >> 4 * size ^ words[i | size][x]) & low;
        words[i][x] ^= differing << 4 * size;
        words[i | size][x] ^= differing;
      }
    }
  }
}

}  // namespace

WordPacker::WordPacker(const CodeSource &source, const Strips &strips)
    : source_(source),
      strips_(strips),
      row_words_(strips.steps * step_words(strips.bits) / kStripRows),
      first_row_(source.row_step == 1 ? round_up(source.first_row, kStripRows) - source.first_row
                                      : 0) {
  const int bits = strips.bits;
  const std::span column_bit(source.column_bit, strips.format.stored_k);
  if (!strips.format.traits().is_scalar() || (kWordBits % bits != 0 && source.high_bits == 0) ||
      kWordBits % source.field_bits != 0 ||
      !all_begin_at_multiples(column_bit, source.field_bits)) {
    return;
  }
  const bool is_as_stored = source.field_bits == bits && source.flipped_bits == 0;
  if (source.high_bits != 0) {
    method_ = Method::kJoin;
    bits == 3 ? plan_join<Int3>() : (bits == 5 ? plan_join<Int5>() : plan_join<Int6>());
  } else if (is_as_stored && fill_words_in_order(column_bit, bits)) {
    for (size_t column = 0; column < column_bit.size(); column += kWordBits / bits) {
      line_bytes_.push_back(byte_of_word(column_bit[column]));
    }
  } else if (is_as_stored && bits == 4 && all_begin_at_multiples(column_bit, kWordBits)) {
    method_ = Method::kTranspose;
  } else {
    method_ = Method::kShuffle;
    plan_shuffle();
  }
  const int64_t last_column_bit =
      method_ == Method::kJoin ? 8 * line_bytes_.back() : std::ranges::max(column_bit);
  for (int64_t row = first_row_; row + kStripRows <= source.rows && suits(row, last_column_bit);
       row += kStripRows) {
    ++strip_count_;
  }
}

void WordPacker::choose_lines() {
  for (const int64_t *table : {source_.column_bit, source_.high_column_bit}) {
    for (const int64_t bit : std::span(table, table == nullptr ? 0 : strips_.format.stored_k)) {
      if (bit != kPadding) {
        line_bytes_.push_back(byte_of_word(bit));
      }
    }
  }
  std::ranges::sort(line_bytes_);
  line_bytes_.erase(std::unique(line_bytes_.begin(), line_bytes_.end()), line_bytes_.end());
}

// Padding reads a line of code 0, after those that are loaded.
WordPacker::Field WordPacker::field_at(int64_t column_bit) const {
  if (column_bit == kPadding) {
    return {static_cast<int32_t>(line_bytes_.size()), 0};
  }
  const auto line = std::ranges::lower_bound(line_bytes_, byte_of_word(column_bit));
  return {static_cast<int32_t>(line - line_bytes_.begin()),
          static_cast<int32_t>(column_bit % kWordBits)};
}

void WordPacker::plan_shuffle() {
  choose_lines();
  for (int64_t column = 0; column < padded_columns(strips_.format); ++column) {
    fields_.push_back(
        field_at(column < strips_.format.stored_k ? source_.column_bit[column] : kPadding));
  }
}

// A move for each overlap between a piece of the source's codes and one of ours.
template <typename Format>
void WordPacker::plan_join() {
  choose_lines();
  for (int64_t step = 0; step < strips_.format.stored_k; step += kStepColumns) {
    step_detail::for_each_field<Format>([&](step_detail::Field ours) {
      const auto add = [&](const int64_t *table, int code_bit, int width) {
        const int first = std::max(code_bit, ours.code_bit);
        const int end = std::min(code_bit + width, ours.code_bit + ours.width);
        if (const int64_t column = step + ours.column; first < end) {
          Field from = field_at(column < strips_.format.stored_k ? table[column] : kPadding);
          from.shift += first - code_bit;
          moves_.push_back({from, (1U << (end - first)) - 1, ours.row_bit + first - ours.code_bit});
        }
      };
      add(source_.column_bit, 0, source_.field_bits);
      add(source_.high_column_bit, source_.field_bits, source_.high_bits);
    });
  }
}

// Whether a strip's rows lie as the method needs, with their last words wholly within the source.
bool WordPacker::suits(int64_t first_row, int64_t last_column_bit) const {
  const int64_t *row_bit = source_.row_bit;
  for (int64_t row = first_row; row < first_row + kStripRows; ++row) {
    const int64_t bit = row_bit[row];
    bool placed = bit % 8 == 0;
    int64_t first_byte = bit / 8;
    if (method_ == Method::kTranspose) {  // each word has its rows as the one before it does
      placed = row < first_row_ + kNibbles
                   ? bit % 4 == 0 && byte_of_word(bit) == byte_of_word(row_bit[first_row_])
                   : bit == row_bit[row - kNibbles] + kWordBits;
      first_byte = byte_of_word(bit);
    }
    if (!placed || first_byte + byte_of_word(last_column_bit + kWordBits) > source_.data_bytes) {
      return false;
    }
  }
  return true;
}

int64_t WordPacker::scratch_lines() const {
  const int64_t loaded =
      method_ == Method::kShuffle || method_ == Method::kJoin ? std::ssize(line_bytes_) + 1 : 0;
  const int64_t to_spread = source_.row_step == 1 ? 0 : row_words_;
  return std::min<int64_t>(strip_count_, kBandStrips) * (loaded + to_spread);
}

void WordPacker::pack_band(int64_t band_index, Line *scratch) const {
  const int64_t first_strip = band_index * kBandStrips;
  const int64_t row = first_row_ + first_strip * kStripRows;
  const Band band{source_.row_bit + row,
                  static_cast<int>(std::min<int64_t>(kBandStrips, strip_count_ - first_strip))};
  if (method_ == Method::kJoin) {
    const int64_t stride = std::ssize(line_bytes_) + 1;
    load_lines(band, scratch, stride);
    for (int64_t strip = 0; strip < band.strips; ++strip) {
      scratch[(strip + 1) * stride - 1] = {};
      join(scratch + strip * stride, row + strip * kStripRows);
    }
    return;
  }
  if (source_.row_step == 1) {
    pack_lines(band, reinterpret_cast<Line *>(strips_.step(source_.first_row + row, 0)), scratch);
    return;
  }
  pack_lines(band, scratch, scratch + band.strips * row_words_);
  for (int64_t i = 0; i < int64_t{band.strips} * kStripRows; ++i) {
    const int64_t stored_row = source_.stored_row(row + i);
    const Line *from = scratch + i / kStripRows * row_words_;
    auto *to = reinterpret_cast<Line *>(strips_.step(stored_row, 0));
    for (int64_t word = 0; word < row_words_; ++word) {
      to[word][stored_row % kStripRows] = from[word][i % kStripRows];
    }
  }
}

void WordPacker::pack_lines(const Band &band, Line *packed, Line *scratch) const {
  if (method_ == Method::kCopy) {
    load_lines(band, packed, row_words_);
  } else if (method_ == Method::kTranspose) {
    transpose(band, packed);
  } else {
    const int64_t stride = std::ssize(line_bytes_) + 1;
    const auto shuffle_strip = strips_.bits == 2   ? &WordPacker::shuffle<2>
                               : strips_.bits == 4 ? &WordPacker::shuffle<4>
                                                   : &WordPacker::shuffle<8>;
    load_lines(band, scratch, stride);
    for (int strip = 0; strip < band.strips; ++strip) {
      scratch[(strip + 1) * stride - 1].fill(source_.flipped_bits);
      (this->*shuffle_strip)(scratch + strip * stride, packed + strip * row_words_);
    }
  }
}

void WordPacker::load_lines(const Band &band, Line *lines, int64_t strip_stride) const {
  constexpr int64_t kLinesAtOnce = 32;  // whole cache lines of a source stored by rows
  const int64_t count = std::ssize(line_bytes_);
  for (int64_t first = 0; first < count; first += kLinesAtOnce) {
    const int64_t end = std::min(first + kLinesAtOnce, count);
    for (int64_t strip = 0; strip < band.strips; ++strip) {
      std::array<const uint8_t *, kStripRows> rows{};
      bool adjacent = true;
      for (int lane = 0; lane < kStripRows; ++lane) {
        rows[lane] = source_.data + band.row_bit[strip * kStripRows + lane] / 8;
        adjacent = adjacent && rows[lane] - rows[0] == lane * int64_t{sizeof(uint32_t)};
      }
      for (int64_t index = first; index < end; ++index) {
        Line &line = lines[strip * strip_stride + index];
        const int64_t at = line_bytes_[index];
        if (adjacent) {
          std::memcpy(&line, rows[0] + at, sizeof line);
        } else {
          std::ranges::transform(rows, line.begin(),
                                 [at](auto row) { return load_word(row + at); });
        }
      }
    }
  }
}

template <int kBits>
void WordPacker::shuffle(const Line *lines, Line *packed) const {
  const Field *field = fields_.data();
  const uint32_t flipped = source_.flipped_bits * (UINT32_MAX / ((1U << kBits) - 1));
  for (int64_t word = 0; word < row_words_; ++word) {
    Line result;
    result.fill(flipped);
#pragma GCC unroll 16
    for (int place = 0; place < kWordBits; place += kBits) {
      const auto [line, shift] = *field++;
      for (int lane = 0; lane < kStripRows; ++lane) {
        result[lane] ^= (lines[line][lane] >> shift & ((1U << kBits) - 1)) << place;
      }
    }
    packed[word] = result;
  }
}

// It stores halves and not lines, since an odd half shares its word with another row.
void WordPacker::join(const Line *lines, int64_t first_row) const {
  constexpr int kMostHalves = 6;
  const int64_t step_moves = std::ssize(moves_) / strips_.steps;
  for (int64_t step = 0; step < strips_.steps; ++step) {
    std::array<Line, kMostHalves> halves{};
    for (const auto [from, mask, row_bit] :
         std::span(moves_).subspan(step * step_moves, step_moves)) {
      const Line words = lines[from.line];
      for (int lane = 0; lane < kStripRows; ++lane) {
        halves[row_bit / kHalfBits][lane] |= (words[lane] >> from.shift & mask)
                                             << row_bit % kHalfBits;
      }
    }
    for (int lane = 0; lane < kStripRows; ++lane) {
      const int64_t row = source_.stored_row(first_row + lane);
      uint32_t *to = strips_.step(row, step * kStepColumns);
      for (int half = 0; half < strips_.bits; ++half) {
        std::memcpy(half_address(strips_.bits, to, row, half), &halves[half][lane],
                    sizeof(uint16_t));
      }
    }
  }
}

void WordPacker::transpose(const Band &band, Line *packed) const {
  constexpr int kOctets = kBandStrips * kStripRows / kNibbles;  // of rows that share words
  constexpr int kColumnsAhead = 2 * kNibbles;  // each lies in another page, where no hardware looks
  const int octets = band.strips * kStripRows / kNibbles;
  const uint8_t *first_octet = source_.data + byte_of_word(band.row_bit[0]);
  const std::span column_bit(source_.column_bit, strips_.format.stored_k);
  for (size_t first = 0; first < column_bit.size(); first += kNibbles, ++packed) {
    std::array<std::array<uint32_t, kOctets>, kNibbles> words{};
    for (size_t column = first; column < std::min(first + kNibbles, column_bit.size()); ++column) {
      const int64_t ahead = column_bit[std::min(column + kColumnsAhead, column_bit.size() - 1)] / 8;
      for (const int octet : {0, octets / 2, octets - 1}) {
        __builtin_prefetch(first_octet + ahead + octet * sizeof(uint32_t));
      }
      if (column_bit[column] != kPadding) {
        std::memcpy(&words[column - first], first_octet + column_bit[column] / 8,
                    octets * sizeof(uint32_t));
      }
    }
    transpose_nibbles(words);
    for (int row = 0; row < kNibbles; ++row) {
      const auto &own = words[band.row_bit[row] % kWordBits / 4];
      for (int64_t strip = 0; strip < band.strips; ++strip) {
        packed[strip * row_words_][row] = own[2 * strip];
        packed[strip * row_words_][kNibbles + row] = own[2 * strip + 1];
      }
    }
  }
}

}  // namespace qk::cpu
