// The codes of one row of a step, and the halves of strips.h that hold them.
//
//   scalars     Each half holds as many consecutive codes as fit, the first in its lowest bits. At
//               three bits that is five, and the top bits of the three halves are the last code.
//   5, 6 bits   Halves 0..3 hold the low four bits in that way. high_bit_of() places the others so
//               that shifts and masks make four codes the bytes of a word.
//   codebooks   Halves 0 and 1 are the codes of columns 0..7 and 8..15. Their residuals follow.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#include "lib/cpu/strips.h"

namespace qk::cpu {

// One for each column. With a codebook, only the first of each eight counts: it is their Entry.
using StepCodes = std::array<uint32_t, kStepColumns>;
using StepWeights = std::array<float, kStepColumns>;

namespace step_detail {

// Some bits of a code, and their place.
struct Field {
  int column;
  int code_bit;
  int width;
  int row_bit;  // counted through the row's halves; a field stays within one
};

constexpr int high_bit_of(int bits, int column) {
  const int quad = column / 8 * 2 + column % 2;
  const int byte = column % 8 / 2;
  return 4 * kHalfBits + (bits == 6 ? 8 * byte + 2 * quad : 8 * (byte % 2) + 4 * (byte / 2) + quad);
}

template <typename Format, typename Visit>
void for_each_field(const Visit &visit) {
  constexpr int kBits = Format::kTraits.bits;
  if constexpr (!Format::kTraits.is_scalar()) {
    constexpr int kResidualBits = Format::kTraits.residual_bits;
    for (int entry = 0; entry < 2; ++entry) {
      const int column = entry * Format::kTraits.code_columns;
      visit(Field{column, 0, kHalfBits, entry * kHalfBits});
      if constexpr (kResidualBits > 0) {
        visit(Field{column, kHalfBits, kResidualBits, 2 * kHalfBits + entry * kResidualBits});
      }
    }
  } else if constexpr (kBits == 5 || kBits == 6) {
#pragma GCC unroll 16
    for (int column = 0; column < kStepColumns; ++column) {
      visit(Field{column, 0, 4, 4 * column});
      visit(Field{column, 4, kBits - 4, high_bit_of(kBits, column)});
    }
  } else {
    constexpr int kPerHalf = kHalfBits / kBits;
#pragma GCC unroll 16
    for (int column = 0; column < kPerHalf * kBits; ++column) {
      visit(Field{column, 0, kBits, column / kPerHalf * kHalfBits + column % kPerHalf * kBits});
    }
    if constexpr (kPerHalf * kBits < kStepColumns) {
      for (int bit = 0; bit < kBits; ++bit) {
        visit(Field{kStepColumns - 1, bit, 1, (bit + 1) * kHalfBits - 1});
      }
    }
  }
}

inline uint32_t extract(uint32_t value, int first_bit, int width) {
  return value >> first_bit & ((1U << width) - 1);
}

}  // namespace step_detail

// For the step that begins at `column`. Threads may write different rows at once.
template <typename Format>
void write_codes(const Strips &strips, int64_t row, int64_t column, const StepCodes &codes) {
  namespace detail = step_detail;
  constexpr int kBits = Format::kTraits.bits;
  std::array<uint16_t, kBits> halves{};
  detail::for_each_field<Format>([&](detail::Field field) {
    halves[field.row_bit / kHalfBits] |=
        detail::extract(codes[field.column], field.code_bit, field.width)
        << field.row_bit % kHalfBits;
  });
  uint32_t *step = strips.step(row, column);
  for (int half = 0; half < kBits; ++half) {
    std::memcpy(half_address(kBits, step, row, half), &halves[half], sizeof(uint16_t));
  }
}

template <typename Format>
StepCodes read_codes(const Strips &strips, int64_t row, int64_t column) {
  namespace detail = step_detail;
  constexpr int kBits = Format::kTraits.bits;
  uint32_t *step = strips.step(row, column);
  std::array<uint16_t, kBits> halves{};
  for (int half = 0; half < kBits; ++half) {
    std::memcpy(&halves[half], half_address(kBits, step, row, half), sizeof(uint16_t));
  }
  StepCodes codes{};
  detail::for_each_field<Format>([&](detail::Field field) {
    codes[field.column] |=
        detail::extract(halves[field.row_bit / kHalfBits], field.row_bit % kHalfBits, field.width)
        << field.code_bit;
  });
  return codes;
}

// The bits of each code's value. That takes a constexpr value().
template <typename Format>
constexpr auto value_bits() {
  std::array<uint32_t, 1 << Format::kTraits.bits> table{};
  for (uint32_t code = 0; code < table.size(); ++code) {
    table[code] = std::bit_cast<uint32_t>(Format::value(code));
  }
  return table;
}

// As qk_dequantize defines them.
template <typename Format>
StepWeights read_weights(const Strips &strips, int64_t row, int64_t column) {
  constexpr int kCodeColumns = Format::kTraits.code_columns;
  const StepCodes codes = read_codes<Format>(strips, row, column);
  const Span span = strips.span(row, column);
  StepWeights weights;
  for (int i = 0; i < kStepColumns; ++i) {
    weights[i] = decode_weight<Format>(codes[i - i % kCodeColumns], i % kCodeColumns, span,
                                       strips.format.residual_scale());
  }
  return weights;
}

}  // namespace qk::cpu
