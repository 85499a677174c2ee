// The tables of lib/core/formats/table.h, in eight registers. A `prmt` looks four codes up among
// eight bytes, so four of them give the low and the high bytes of four operands from both halves of
// the table, and each code's top bit chooses between those.
#pragma once

#include <bit>
#include <iterator>

#include "kernels/formats/decoder.cuh"
#include "lib/core/formats/table.h"

namespace qk::cuda {

// Every table in one 16-bit type.
template <typename Half>
struct OperandTables {
  static constexpr int kPasses = kIsFloat16<Half> ? 1 : 3;

  struct Bytes {
    uint32_t words[2][kTableCodes / 4];  // the operands' low bytes, then their high ones
  };
  struct Table {
    Bytes passes[kPasses];
    float unit;
  };
  Table tables[std::size(kValueTables)] = {};

  constexpr OperandTables() {
    for (size_t index = 0; index < std::size(kValueTables); ++index) {
      const ValueTable &source = kValueTables[index];
      const TableRounding rounding = kIsFloat16<Half> ? source.float16 : source.bfloat16;
      Table &table = tables[index];
      table.unit = rounding.unit * (1 << kHeadroom<Half>);
      for (int code = 0; code < kTableCodes; ++code) {
        double rest = double{source.values[code]} / table.unit;
        for (int pass = 0; pass < kPasses; ++pass) {
          const uint32_t bits = take(rest, pass == 0 && (rounding.other_way >> code & 1) != 0);
          table.passes[pass].words[0][code / 4] |= (bits & 0xff) << code % 4 * 8;
          table.passes[pass].words[1][code / 4] |= bits >> 8 << code % 4 * 8;
        }
      }
    }
  }

 private:
  // Takes a rounded part out of `rest`, and returns its bits. No part is subnormal.
  static constexpr uint32_t take(double &rest, bool other_way) {
    constexpr int kDropped = 52 - (kIsFloat16<Half> ? 10 : 7);
    constexpr uint64_t kRebias = uint64_t{1023 - (kIsFloat16<Half> ? 15 : 127)} << 52;
    if (rest == 0) {
      return 0;
    }
    const auto exact = std::bit_cast<uint64_t>(rest);
    const bool up = ((exact >> (kDropped - 1) & 1) != 0) != other_way;
    const uint64_t rounded = ((exact >> kDropped) + (up ? 1 : 0)) << kDropped;
    rest -= std::bit_cast<double>(rounded);
    return static_cast<uint32_t>(rounded >> 63 << 15 | ((rounded - kRebias) >> kDropped & 0x7fff));
  }
};

template <typename Half>
inline constexpr OperandTables<Half> kOperandTables;

static __constant__ const OperandTables<__half> kFloat16Tables = kOperandTables<__half>;
static __constant__ const OperandTables<__nv_bfloat16> kBFloat16Tables =
    kOperandTables<__nv_bfloat16>;

template <typename Half, ColumnOrder kOrder>
class Decoder<NF4, Half, kOrder> {
 public:
  static constexpr int kUsualSpanSteps = 4;

  QK_HOST_DEVICE float choose_table(int index) {
    index_ = index;
    values_ = table().passes[0];
#ifdef __CUDA_ARCH__
    // A prmt cannot take its first source from a uniform register, and the compiler would copy it
    // from there for every lookup. So it must not know that all lanes agree.
    const uint32_t zero = threadIdx.x < blockDim.x ? 0 : 1;
    for (auto &words : values_.words) {
      words[0] += zero;
      words[2] += zero;
    }
#endif
    return table().unit;
  }

  template <typename Words>
  [[nodiscard]] QK_HOST_DEVICE Fragment decode(const Words &stored, int step, int pass) const {
    const auto bytes = pass == 0 ? values_ : table().passes[pass];
    const uint32_t word = stored[step];
    Fragment fragment{};
    for (int byte = 0; byte < 2; ++byte) {  // of each half: two slots, which make two pairs
      const uint32_t indices = permute(word & 0x77777777, 0, 0x20 + 0x11 * byte);
      const uint32_t upper = permute(word << 4, word, 0xeac8 + 0x1111 * byte);
      const auto look_up = [&](const uint32_t (&words)[4]) {
        return blend(upper, permute(words[2], words[3], indices),
                     permute(words[0], words[1], indices));
      };
      const uint32_t low = look_up(bytes.words[0]);
      const uint32_t high = look_up(bytes.words[1]);
      fragment.pairs[2 * byte] = permute(low, high, 0x6240);
      fragment.pairs[2 * byte + 1] = permute(low, high, 0x7351);
    }
    return fragment;
  }

 private:
  [[nodiscard]] QK_HOST_DEVICE const auto &table() const {
#ifdef __CUDA_ARCH__
    if constexpr (kIsFloat16<Half>) {
      return kFloat16Tables.tables[index_];
    } else {
      return kBFloat16Tables.tables[index_];
    }
#else
    return kOperandTables<Half>.tables[index_];
#endif
  }

  int index_ = 0;
  typename OperandTables<Half>::Bytes values_{};
};

}  // namespace qk::cuda
