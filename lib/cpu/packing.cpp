#include "lib/cpu/packing.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "lib/cpu/row_loop.h"
#include "lib/cpu/word_packer.h"

namespace qk::cpu {
namespace {

void pack_row(const FormatKernels &kernels, const CodeSource &source, int64_t row,
              const Strips &strips) {
  const WeightFormat &format = strips.format;
  const int code_columns = format.traits().code_columns;
  for (int64_t step = 0; step < format.stored_k; step += kStepColumns) {
    StepCodes codes{};
    const int64_t end = std::min(step + kStepColumns, format.stored_k);
    for (int64_t column = step; column < end; column += code_columns) {
      codes[column - step] = source.code(row, column);
    }
    kernels.write_codes(strips, source.stored_row(row), step, codes);
  }
}

// Copies the entries of some rows that lie in one strip, where they have the plane's own type.
template <typename Element>
void copy_entries(const PlaneSource &source, int64_t first_row, int64_t rows, int64_t entries,
                  void *destination) {
  const Matrix values = source.values;
  for (int64_t entry = 0; entry < entries; ++entry) {
    const Element *from =
        static_cast<const Element *>(values.data) + values.index(first_row, source.columns[entry]);
    Element *to = static_cast<Element *>(destination) + entry * kStripRows;
    for (int64_t row = 0; row < rows; ++row) {
      to[row] = from[row * values.row_stride];
    }
  }
}

// For the piece's rows from `first_row` that are neighbours in one strip.
void pack_planes(const Piece &piece, int64_t first_row, int64_t rows, const Strips &strips) {
  for (const Plane plane : kPlanes) {
    const PlaneSource &source = piece.planes[plane];
    const DType type = strips.format.scales.type_of(plane);
    const int64_t entries = strips.entries[plane];
    const int bytes = size_of(type);
    uint8_t *to =
        strips.planes[plane] + strips.index(plane, piece.codes.stored_row(first_row), 0) * bytes;
    const bool is_high_nibble = plane == kOffsets && strips.has_nibbles;
    if (source.values.type == type && !is_high_nibble) {
      (bytes == 1   ? copy_entries<uint8_t>
       : bytes == 2 ? copy_entries<uint16_t>
                    : copy_entries<float>)(source, first_row, rows, entries, to);
      continue;
    }
    for (int64_t entry = 0; entry < entries; ++entry) {
      for (int64_t row = 0; row < rows; ++row) {
        const int64_t at = entry * kStripRows + row;
        const float value = source.entry(first_row + row, entry);
        if (is_high_nibble) {
          to[at] |= static_cast<int>(value) << 4;
        } else {
          store_entry(to, type, at, value);
        }
      }
    }
  }
}

}  // namespace

std::optional<Position> find_bad_code(ThreadPool &pool, const WeightFormat &format,
                                      const CodeSource &source) {
  const FormatTraits traits = format.traits();
  const std::span columns(source.column_bit, format.stored_k);
  const auto has_gap = [](int64_t bit, int64_t next) { return next != bit + 8; };
  const bool are_adjacent = std::ranges::adjacent_find(columns, has_gap) == columns.end();
  return try_each_row(pool, source.rows, format.stored_k, [&](int64_t row) {
    uint8_t is_suspect = are_adjacent ? 0 : 1;
    if (are_adjacent) {
      for (const uint8_t byte :
           std::span(source.data + (source.row_bit[row] + columns[0]) / 8, columns.size())) {
        is_suspect |= traits.is_code(byte) ? 0 : 1;
      }
    }
    std::optional<int64_t> bad;
    for (int64_t column = 0; is_suspect != 0 && column < format.stored_k && !bad; ++column) {
      if (!traits.is_code(source.byte(row, column))) {
        bad = column;
      }
    }
    return bad;
  });
}

void pack(ThreadPool &pool, const FormatKernels &kernels, std::span<const Piece> pieces,
          const Strips &strips) {
  std::vector<WordPacker> word_packers;
  int64_t scratch_lines = 0;
  for (const Piece &piece : pieces) {
    const WordPacker &words = word_packers.emplace_back(piece.codes, strips);
    const int64_t tasks = std::min<int64_t>(pool.threads(), words.bands());
    scratch_lines = std::max(scratch_lines, tasks * words.scratch_lines());
  }
  std::vector<WordPacker::Line> scratch(scratch_lines);

  std::memset(strips.words, 0, Strips::payload_bytes(strips.format));
  for (size_t i = 0; i < pieces.size(); ++i) {
    const CodeSource &codes = pieces[i].codes;
    const WordPacker &words = word_packers[i];
    const int64_t tasks = std::min<int64_t>(pool.threads(), words.bands());
    pool.parallel_for(tasks, [&](int64_t task) {
      for (int64_t band = task; band < words.bands(); band += tasks) {
        words.pack_band(band, scratch.data() + task * words.scratch_lines());
      }
    });
    for_each_row(pool, codes.rows, strips.format.stored_k, [&](int64_t row) {
      if (!words.takes(row)) {
        pack_row(kernels, codes, row, strips);
      }
      const int64_t lane = codes.stored_row(row) % kStripRows;
      if (codes.row_step != 1) {
        pack_planes(pieces[i], row, 1, strips);
      } else if (lane == 0 || row == 0) {
        pack_planes(pieces[i], row, std::min(kStripRows - lane, codes.rows - row), strips);
      }
    });
  }
}

}  // namespace qk::cpu
