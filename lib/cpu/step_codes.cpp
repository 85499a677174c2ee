#include "lib/cpu/step_codes.h"

#include <cstddef>
#include <cstring>

#include "lib/core/formats/e8p.h"
#include "lib/cpu/codec_switch.h"

namespace qk::cpu {
namespace {

// Some bits of a code, and their place.
struct Field {
  int column;
  int code_bit;
  int width;
  int row_bit;  // counted through the row's halves; a field stays within one
};

template <Codec kCodec, typename Visit>
void for_each_field(const Visit &visit) {
  constexpr int kBits = bits_of(kCodec);
  if constexpr (is_codebook(kCodec)) {
    constexpr int kResidualBits = kBits * e8p::kColumns - kHalfBits;
    for (int entry = 0; entry < 2; ++entry) {
      const int column = entry * e8p::kColumns;
      visit(Field{column, 0, kHalfBits, entry * kHalfBits});
      if constexpr (kResidualBits > 0) {
        visit(Field{column, kHalfBits, kResidualBits, 2 * kHalfBits + entry * kResidualBits});
      }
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

uint32_t extract(uint32_t value, int first_bit, int width) {
  return value >> first_bit & ((1U << width) - 1);
}

template <int kBits>
std::byte *address_of(uint32_t *step, int64_t row, int half) {
  const int index = half_index(kBits, static_cast<int>(row % kStripRows), half);
  return reinterpret_cast<std::byte *>(step) + index * sizeof(uint16_t);
}

}  // namespace

void write_codes(const Strips &strips, int64_t row, int64_t column, const StepCodes &codes) {
  uint32_t *step = strips.step(row, column);
  with_codec(strips.format.codec, [&]<Codec kCodec>() {
    constexpr int kBits = bits_of(kCodec);
    std::array<uint16_t, kBits> halves{};
    for_each_field<kCodec>([&](Field field) {
      halves[field.row_bit / kHalfBits] |= extract(codes[field.column], field.code_bit, field.width)
                                           << field.row_bit % kHalfBits;
    });
    for (int half = 0; half < kBits; ++half) {
      std::memcpy(address_of<kBits>(step, row, half), &halves[half], sizeof(uint16_t));
    }
  });
}

StepCodes read_codes(const Strips &strips, int64_t row, int64_t column) {
  uint32_t *step = strips.step(row, column);
  return with_codec(strips.format.codec, [&]<Codec kCodec>() {
    constexpr int kBits = bits_of(kCodec);
    std::array<uint16_t, kBits> halves{};
    for (int half = 0; half < kBits; ++half) {
      std::memcpy(&halves[half], address_of<kBits>(step, row, half), sizeof(uint16_t));
    }
    StepCodes codes{};
    for_each_field<kCodec>([&](Field field) {
      codes[field.column] |=
          extract(halves[field.row_bit / kHalfBits], field.row_bit % kHalfBits, field.width)
          << field.code_bit;
    });
    return codes;
  });
}

}  // namespace qk::cpu
