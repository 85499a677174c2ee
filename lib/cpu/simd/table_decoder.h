// The codes of any scalar format to floats, through a table of its values. segment_kernels.h says
// what a decoder does. A look-up in memory takes a cycle a weight, so there are three faster ways:
//
//   16 values, 16 lanes    the table is a register
//   16 values, 8 lanes     each byte of the values has a table of 16 bytes; the results are zipped
//   E4M3                   a code is moved to the top of a float16, which the processor converts
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "lib/cpu/simd/code_bits.h"
#include "lib/cpu/step_codes.h"

namespace qk::cpu {

template <typename Simd, typename Format>
class TableDecoder {
 public:
  using Values = Column<Simd>;
  using Step = const uint32_t *;
  static constexpr int kBits = Format::kTraits.bits;

  explicit TableDecoder(const Segment & /*segment*/) {}

  static void start_run(const Segment & /*segment*/, int /*run*/) {}

  static Step read(const uint32_t *words) { return words; }

  static Values scales(const Values &stored) { return stored; }

  static Values decode(Step step, int column) {
    return Values::of([&](int i) { return reinterpret_cast<Floats>(value(step, i, column)); });
  }

 private:
  using Floats = typename Simd::Floats;
  using Words = typename Simd::Words;
  static constexpr uint32_t kCodes = 1U << kBits;
  static constexpr int kPerWord = 2 * kHalfBits / kBits;
  static_assert(kHalfBits % kBits == 0, "no code may lie in two halves");

  static constexpr std::array<uint32_t, kCodes> kTable = value_bits<Format>();

  static constexpr auto kByteTables = [] {
    std::array<std::array<uint8_t, kCodes>, sizeof(float)> tables{};
    for (size_t i = 0; i < sizeof(float) * kCodes; ++i) {
      tables[i / kCodes][i % kCodes] = static_cast<uint8_t>(kTable[i % kCodes] >> i / kCodes * 8);
    }
    return tables;
  }();
  static constexpr bool kFitsBFloat16 =
      std::ranges::all_of(kTable, [](uint32_t bits) { return (bits & 0xffff) == 0; });

  // Packing refuses its NaNs, which would become 480.
  static constexpr bool kIsE4M3 = std::string_view(Format::kTraits.name) == "e4m3";

  static auto value(Step step, int index, int column) {
    const Words word = load_word<Simd>(step, index, column / kPerWord);
    const int place = column % kPerWord;
    if constexpr (kCodes == Simd::kLanes && requires { Simd::pick(word, word); }) {
      return Simd::pick(load_vector<Words>(&kTable), word >> place * kBits);
    } else if constexpr (kBits == 4 && requires { Simd::transpose_bytes(word); }) {
      return from_byte_tables(word, place);
    } else if constexpr (kIsE4M3 && requires { Simd::widen_halves(word); }) {
      const Words bytes = place % 2 == 0 ? word << 8 : word;
      return Simd::widen_halves((bytes & 0x80008000) | (bytes >> 1 & 0x3f803f80))[place / 2] * 256;
    } else {
      return Simd::look_up(kTable.data(), word >> place * kBits & (kCodes - 1));
    }
  }

  // The columns of a word share most of this, which compilers then do once.
  static Words from_byte_tables(Words word, int place) {
    const Words codes = Simd::transpose_bytes(word) >> place % 2 * kBits & 0x0f0f0f0f;
    const auto half = [&](int first_byte) {
      return Simd::template zip<1>(Simd::look_up_bytes(kByteTables[first_byte], codes),
                                   Simd::look_up_bytes(kByteTables[first_byte + 1], codes),
                                   place / 4);
    };
    return Simd::template zip<2>(kFitsBFloat16 ? Words{} : half(0), half(2), place / 2 % 2);
  }
};

}  // namespace qk::cpu
