// QuIP#'s E8P codebook and its residual variants, derived from their definitions.
//
// A 16-bit code stands for eight weights. Its high byte picks one of 256 *shapes*, vectors of
// half-integers; its low byte flips an even number of their signs and adds or subtracts 1/4. Every
// weight is then (q - 7.5) / 2 for a 4-bit q, and a *word* of eight such nibbles is
//
//   shapes[high byte] ^ flips[low byte].
//
// Coordinates 2i and 2i + 1 lie at bit 4i of a word's low and high half.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "lib/core/formats/format.h"

namespace qk::e8p {

inline constexpr int kColumns = 8;  // of one code

// A code in the low half, and above it the residual's code, if any: 8 bits or 16.
using Entry = uint32_t;

QK_HOST_DEVICE constexpr int shift_of(int coordinate) {
  return 4 * (coordinate / 2) + 16 * (coordinate % 2);
}

QK_HOST_DEVICE constexpr int nibble(uint32_t word, int coordinate) {
  return static_cast<int>(word >> shift_of(coordinate) & 15);
}

// Adds to a coordinate. Unsigned arithmetic lets a negative step borrow from the nibble's 8.
QK_HOST_DEVICE constexpr uint32_t moved(uint32_t word, int coordinate, int halves) {
  return word + (static_cast<uint32_t>(halves) << shift_of(coordinate));
}

// Words. In shapes and small_residuals, each nibble is 8 plus twice its coordinate.
struct Tables {
  uint32_t shapes[256];
  uint32_t flips[256];
  uint32_t small_residuals[256];  // of the 3-bit codebook
};

namespace definition {

inline constexpr uint32_t kOrigin = 0x88888888;

// Appends, in lexicographic order, the vectors of these `steps` (in halves) whose squared length is
// at most `room` quarters and which `keeps` accepts.
template <int kSteps, typename Keeps>
constexpr void list(uint32_t *&next, const int (&steps)[kSteps], int room, Keeps keeps,
                    int coordinate = 0, uint32_t word = kOrigin) {
  if (coordinate == kColumns) {
    if (keeps(word)) {
      *next++ = word;
    }
    return;
  }
  for (const int step : steps) {
    if (step * step <= room) {
      list(next, steps, room - step * step, keeps, coordinate + 1, moved(word, coordinate, step));
    }
  }
}

constexpr bool has_even_sum(uint32_t word) {
  int halves = 0;
  for (int coordinate = 0; coordinate < kColumns; ++coordinate) {
    halves += nibble(word, coordinate) - 8;
  }
  return halves % 4 == 0;
}

constexpr void make_shapes(uint32_t (&shapes)[256]) {
  uint32_t *next = shapes;
  list(next, {1, 3, 5}, 40, [](uint32_t) { return true; });
  // The rest are 3/2 everywhere but at three coordinates, here the digits of an octal number.
  for (const int places :
       {0123, 0023, 0013, 0012, 0367, 0357, 0347, 0356, 0346, 0345, 0267, 0257, 0247, 0256, 0246,
        0245, 0167, 0157, 0147, 0156, 0146, 0045, 0067, 0057, 0047, 0056, 0046, 0014, 0237}) {
    *next++ = moved(moved(moved(0xbbbbbbbb, places / 64, -2), places / 8 % 8, -2), places % 8, -2);
  }
  for (uint32_t &shape : shapes) {
    if (!has_even_sum(shape)) {
      shape = moved(shape, 7, -2 * (nibble(shape, 7) - 8));
    }
  }
}

// A shape's nibbles are odd. XOR with 14 negates the coordinate, and XOR with 1 subtracts 1/2.
constexpr uint32_t flip(uint32_t byte) {
  uint32_t parity = 0;
  for (int bit = 0; bit < 8; ++bit) {
    parity ^= byte >> bit & 1;
  }
  uint32_t word = 0;
  for (int bit = 0; bit < 8; ++bit) {
    word |= (14 * ((byte ^ parity) >> bit & 1) ^ parity) << 4 * bit;
  }
  return word;
}

constexpr void make_small_residuals(uint32_t (&residuals)[256]) {
  uint32_t *next = residuals;
  list(next, {-2, 0, 2}, 8, has_even_sum);
  list(next, {-1, 1}, 8, has_even_sum);
  for (int i = 0; i < 2 * kColumns - 1; ++i) {
    *next++ = moved(kOrigin, i % kColumns, i < kColumns ? 4 : -4);
  }
}

constexpr Tables make_tables() {
  Tables tables{};
  make_shapes(tables.shapes);
  make_small_residuals(tables.small_residuals);
  for (uint32_t byte = 0; byte < 256; ++byte) {
    tables.flips[byte] = flip(byte);
  }
  return tables;
}

}  // namespace definition

inline constexpr Tables kTables = definition::make_tables();

#ifdef __CUDACC__
static __device__ const Tables kDeviceTables = kTables;
#endif

QK_HOST_DEVICE constexpr uint32_t word_of(const Tables &tables, uint32_t code) {
  return tables.shapes[code >> 8 & 255] ^ tables.flips[code & 255];
}

QK_HOST_DEVICE constexpr float value_of(const Tables &tables, uint32_t code, int coordinate) {
  return (static_cast<float>(nibble(word_of(tables, code), coordinate)) - 7.5F) / 2;
}

struct Residual {
  int bits = 0;     // of its code: 0, 8 or 16
  float scale = 0;  // which it is divided by
};

QK_HOST_DEVICE float weight(const Tables &tables, Residual residual, Entry entry, int coordinate) {
  const float main = value_of(tables, entry, coordinate);
  if (residual.bits == 8) {
    const int halves = nibble(tables.small_residuals[entry >> 16 & 255], coordinate) - 8;
    return main + static_cast<float>(halves) / 2 / residual.scale;
  }
  return residual.bits == 0 ? main
                            : main + value_of(tables, entry >> 16, coordinate) / residual.scale;
}

template <int kResidualBits>
struct Codebook {
  static constexpr FormatTraits traits(const char *name) {
    return {.name = name,
            .bits = (16 + kResidualBits) / kColumns,
            .code_columns = kColumns,
            .residual_bits = kResidualBits,
            .largest_value = 4,
            .decode_cost = DecodeCost::kNibbles,
            .scale_modes = {.channel = true},
            .table_bytes = (kResidualBits == 8 ? 33 : 32) << 10};
  }

  static QK_HOST_DEVICE float value(Entry entry, int coordinate, float residual_scale) {
#ifdef __CUDA_ARCH__
    const Tables &tables = kDeviceTables;
#else
    const Tables &tables = kTables;
#endif
    return weight(tables, {kResidualBits, residual_scale}, entry, coordinate);
  }
};

}  // namespace qk::e8p

namespace qk {

struct E8P : e8p::Codebook<0> {
  static constexpr FormatTraits kTraits = traits("E8P12");
};
struct E8PResidual3 : e8p::Codebook<8> {
  static constexpr FormatTraits kTraits = traits("E8P12RVQ3B");
};
struct E8PResidual4 : e8p::Codebook<16> {
  static constexpr FormatTraits kTraits = traits("E8P12RVQ4B");
};

}  // namespace qk
