// The codes of any scalar format to floats, through a table of its values. strip_reader.h says what
// a decoder does.
#pragma once

#include <array>
#include <cstdint>

#include "lib/cpu/simd/code_bits.h"
#include "lib/cpu/step_codes.h"

namespace qk::cpu {

template <typename Simd, typename Format>
class TableDecoder {
 public:
  using Values = Column<Simd>;
  using Step = const uint32_t *;
  static constexpr FormatTraits kTraits = Format::kTraits;

  TableDecoder(const Strips & /*weights*/, int64_t /*index*/) {}

  static Step read(const uint32_t *words) { return words; }

  static Values scales(const WeightFormat & /*format*/, const Values &stored) { return stored; }

  [[nodiscard]] Values decode(Step step, int column) const {
    return Values::of([&](int i) {
      const auto half = load_half<Simd, kBits>(step, i, column * kBits / kHalfBits);
      return reinterpret_cast<typename Simd::Floats>(
          Simd::look_up(kTable.data(), half >> column * kBits % kHalfBits & (kCodes - 1)));
    });
  }

 private:
  static constexpr int kBits = kTraits.bits;
  static constexpr uint32_t kCodes = 1U << kBits;
  static_assert(kHalfBits % kBits == 0, "no code may lie in two halves");

  static constexpr std::array<uint32_t, kCodes> kTable = value_bits<Format>();
};

}  // namespace qk::cpu
