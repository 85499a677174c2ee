// E8P codes to floats. Tables turn each code into a word of eight nibbles, as e8p.h describes.
//
// With a residual r and its scale p, this decodes value * p + r and divides the row's scale by p.
// That spares a division a weight, and a residual that cancels its value still gives exactly 0.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <utility>

#include "lib/core/formats/e8p.h"
#include "lib/cpu/simd/code_bits.h"

namespace qk::cpu {

template <typename Simd, typename Format>
class CodebookDecoder {
 public:
  using Values = Column<Simd>;
  using Words = typename Simd::Words;
  static constexpr FormatTraits kTraits = Format::kTraits;
  static constexpr int kBits = kTraits.bits;

  struct Step {
    const uint32_t *codes;
    std::array<Words, Values::kRegisters> values{};  // of the entry being decoded
    std::array<Words, Values::kRegisters> residuals{};
  };

  explicit CodebookDecoder(const Segment &segment) : residual_scale_(segment.residual_scale) {}

  static void start_run(const Segment & /*segment*/, int /*run*/) {}

  static Step read(const uint32_t *words) { return {words}; }

  [[nodiscard]] Values scales(const Values &stored) const {
    return kTraits.has_residual() ? stored / residual_scale_ : stored;
  }

  [[nodiscard]] Values decode(Step &step, int column) const {
    const int coordinate = column % e8p::kColumns;
    if (coordinate == 0) {
      expand(step, column / e8p::kColumns);
    }
    const Values values =
        Values::of([&](int i) { return coordinate_of(step.values[i], coordinate, kValueZero); });
    if constexpr (kTraits.has_residual()) {
      const Values residuals = Values::of(
          [&](int i) { return coordinate_of(step.residuals[i], coordinate, kResidualZero); });
      return multiply_add(values, Values::broadcast(residual_scale_), residuals);
    }
    return values;
  }

 private:
  // A coordinate is half its nibble, less this.
  static constexpr float kValueZero = 3.75F;
  static constexpr float kResidualZero = kTraits.residual_bits == 8 ? 4 : kValueZero;

  // The flips of a byte are those of its bits, XORed. So a few tables that each fit a register can
  // stand in for the one in memory.
  static constexpr int kIndexBits = std::countr_zero(unsigned{Simd::kLanes});
  static constexpr auto kFlipsOfBits = [] {
    std::array<std::array<uint32_t, Simd::kLanes>, ceil_div(8, kIndexBits)> tables{};
    for (size_t i = 0; i < tables.size() * Simd::kLanes; ++i) {
      const size_t table = i / Simd::kLanes;
      tables[table][i % Simd::kLanes] =
          e8p::kTables.flips[i % Simd::kLanes << table * kIndexBits & 255];
    }
    return tables;
  }();

  // A table's word for one byte of a half, in the rows of register `index`.
  static Words look_up(const uint32_t *table, const uint32_t *step, int index, int half, int byte) {
    if constexpr (Simd::kLanes == kStripRows) {
      return Simd::look_up(table, load_half<Simd, kBits>(step, index, half) >> 8 * byte & 255);
    } else {
      // Loads of single bytes beat AVX2's gather, which many processors run as microcode.
      const auto *bytes = reinterpret_cast<const uint8_t *>(step) +
                          sizeof(uint16_t) * half_index(kBits, index * Simd::kLanes, half) + byte;
      return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
        return Words{table[bytes[sizeof *step * kLane]]...};
      }(std::make_integer_sequence<int, Simd::kLanes>());
    }
  }

  static Words word_of(const uint32_t *step, int index, int half) {
    Words word = look_up(e8p::kTables.shapes, step, index, half, 1);
    if constexpr (requires { Simd::pick(word, word); }) {
      const Words code = load_half<Simd, kBits>(step, index, half);
      QK_UNROLL
      for (size_t i = 0; i < kFlipsOfBits.size(); ++i) {
        word ^= Simd::pick(load_vector<Words>(&kFlipsOfBits[i]), code >> i * kIndexBits);
      }
      return word;
    } else {
      return word ^ look_up(e8p::kTables.flips, step, index, half, 0);
    }
  }

  [[gnu::always_inline]] static void expand(Step &step, int entry) {
    QK_UNROLL
    for (int i = 0; i < Values::kRegisters; ++i) {
      step.values[i] = word_of(step.codes, i, entry);
      if constexpr (kTraits.residual_bits == 8) {
        step.residuals[i] = look_up(e8p::kTables.small_residuals, step.codes, i, 2, entry);
      } else if constexpr (kTraits.residual_bits == 16) {
        step.residuals[i] = word_of(step.codes, i, 2 + entry);
      }
    }
  }

  // Nibbles move up a bit, which leaves room below them for the zero point's quarters.
  [[nodiscard]] typename Simd::Floats coordinate_of(Words word, int coordinate, float zero) const {
    const int shift = e8p::shift_of(coordinate);
    const Words half = shift < kHalfBits ? word << 1 : word >> (kHalfBits - 1);
    const int bit = shift % kHalfBits + 1;
    return converter_.biased(half, bit) - (converter_.power(bit) + zero);
  }

  FieldConverter<Simd, 4, -1> converter_;
  float residual_scale_;
};

}  // namespace qk::cpu
