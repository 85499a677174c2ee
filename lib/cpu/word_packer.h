// Packs codes a word at a time, where a source allows it. That is many times quicker than reading
// them one by one, and serves the usual checkpoints of 2, 4 and 8 bits, and GGUF's.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "lib/core/code_source.h"
#include "lib/cpu/strips.h"

namespace qk::cpu {

class WordPacker {
 public:
  // A word of each row of a strip, as strips.h stores them.
  using Line = std::array<uint32_t, kStripRows>;

  // Strips that are packed together, so that a source stored by columns is read in long pieces.
  static constexpr int kBandStrips = 16;

  // Both must outlive it.
  WordPacker(const CodeSource &source, const Strips &strips);

  // Whether it packs this row of the source. It takes only whole strips, and perhaps none.
  [[nodiscard]] bool takes(int64_t row) const {
    return row >= first_row_ && row < first_row_ + strip_count_ * kStripRows;
  }

  [[nodiscard]] int64_t bands() const { return ceil_div(strip_count_, kBandStrips); }
  [[nodiscard]] int64_t scratch_lines() const;

  void pack_band(int64_t band, Line *scratch) const;

 private:
  enum class Method {
    kCopy,       // the source has the very words that are wanted, as in GPTQ
    kShuffle,    // its words hold other codes of the same row, as in activation order
    kTranspose,  // its words hold 4-bit codes of eight rows, as in AWQ
    kJoin,       // its codes are in two pieces, as in GGUF at 3, 5 and 6 bits
  };

  struct Band {
    const int64_t *row_bit;
    int strips;
  };

  // Where a stored column's codes lie among the lines that are loaded.
  struct Field {
    int32_t line;
    int32_t shift;
  };

  // Some bits of a code, and where they go among a row's halves of a step.
  struct Move {
    Field from;
    uint32_t mask;
    int32_t row_bit;
  };

  void choose_lines();
  [[nodiscard]] Field field_at(int64_t column_bit) const;
  void plan_shuffle();
  template <typename Format>
  void plan_join();
  [[nodiscard]] bool suits(int64_t first_row, int64_t last_column_bit) const;

  void pack_lines(const Band &band, Line *packed, Line *scratch) const;
  void load_lines(const Band &band, Line *lines, int64_t strip_stride) const;
  template <int kBits>
  void shuffle(const Line *lines, Line *packed) const;
  void join(const Line *lines, int64_t first_row) const;
  void transpose(const Band &band, Line *packed) const;

  const CodeSource &source_;
  const Strips &strips_;
  int64_t row_words_;  // once packed
  int64_t first_row_;
  int64_t strip_count_ = 0;
  Method method_ = Method::kCopy;
  std::vector<int64_t> line_bytes_;  // from a row's first word to each one that is loaded
  std::vector<Field> fields_;
  std::vector<Move> moves_;  // equally many for each step
};

}  // namespace qk::cpu
