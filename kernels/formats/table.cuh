// The tables of lib/core/formats/table.h, in shared memory. A byte of codes picks two operands at
// once, from a line that has a copy for each bank. Lookups in registers take 22 instructions for
// eight codes, all on the slower integer pipe, where these take 12.
#pragma once

#include <bit>
#include <iterator>

#include "kernels/formats/decoder.cuh"
#include "kernels/ptx/copy.cuh"
#include "lib/core/formats/table.h"

namespace qk::cuda {

// Every table in one 16-bit type.
template <typename Half>
struct OperandTables {
  static constexpr int kPasses = kIsFloat16<Half> ? 1 : 3;

  struct Table {
    uint16_t passes[kPasses][kTableCodes];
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
          table.passes[pass][code] = take(rest, pass == 0 && (rounding.other_way >> code & 1) != 0);
        }
      }
    }
  }

 private:
  // Takes a rounded part out of `rest`, and returns its bits. No part is subnormal.
  static constexpr uint16_t take(double &rest, bool other_way) {
    constexpr int kDropped = 52 - (kIsFloat16<Half> ? 10 : 7);
    constexpr uint64_t kRebias = uint64_t{1023 - (kIsFloat16<Half> ? 15 : 127)} << 52;
    if (rest == 0) {
      return 0;
    }
    const auto exact = std::bit_cast<uint64_t>(rest);
    const bool up = ((exact >> (kDropped - 1) & 1) != 0) != other_way;
    const uint64_t rounded = ((exact >> kDropped) + (up ? 1 : 0)) << kDropped;
    rest -= std::bit_cast<double>(rounded);
    return static_cast<uint16_t>(rounded >> 63 << 15 | ((rounded - kRebias) >> kDropped & 0x7fff));
  }
};

template <typename Half>
inline constexpr OperandTables<Half> kOperandTables;

static __device__ const OperandTables<__half> kFloat16Tables = kOperandTables<__half>;
static __device__ const OperandTables<__nv_bfloat16> kBFloat16Tables =
    kOperandTables<__nv_bfloat16>;

template <typename Half, ColumnOrder kOrder>
class Decoder<NF4, Half, kOrder> {
  static constexpr int kLineBytes = 4 * kWarpSize;
  static constexpr int kRestsAt = 256 * kLineBytes;  // the later passes, by single codes
  static_assert(kRestsAt < NF4::kTraits.table_bytes);

 public:
  static constexpr int kUsualSpanSteps = 4;

  QK_HOST_DEVICE float choose_table(int index) {
    index_ = index;
#ifdef __CUDA_ARCH__
    own_bank_ = kept(shared_address(dynamic_shared_memory()) + threadIdx.x % kWarpSize * 4);
#endif
    return table_of(index).unit;
  }

  static __device__ void load_tables(const TileLayout &layout, int thread, int threads) {
    const auto &passes = table_of(layout.value_table).passes;
    uint8_t *shared = dynamic_shared_memory();
    const uint32_t own = passes[0][thread % kTableCodes];
#pragma unroll 2
    for (int at = thread * kLaneBytes; at < kRestsAt; at += threads * kLaneBytes) {
      const int byte = at / kLineBytes;
      const Pair pair = __shfl_sync(~0U, own, byte % 16) | __shfl_sync(~0U, own, byte / 16) << 16;
      *reinterpret_cast<uint4 *>(shared + at) = {pair, pair, pair, pair};
    }
    if constexpr (!kIsFloat16<Half>) {
      if (thread < kWarpSize) {
        reinterpret_cast<uint16_t *>(shared + kRestsAt)[thread] =
            passes[1 + thread / kTableCodes][thread % kTableCodes];
      }
    }
  }

  // A byte has a column of both rows, and a pair two columns of one.
  template <typename Words>
  [[nodiscard]] QK_HOST_DEVICE Fragment decode(const Words &stored, int step, int pass) const {
    Fragment fragment{};
    for (int byte = 0; byte < 2; ++byte) {
      const Pair first = look_up(stored[step], byte, pass);
      const Pair second = look_up(stored[step], byte + 2, pass);
      fragment.pairs[2 * byte] = permute(first, second, 0x5410);
      fragment.pairs[2 * byte + 1] = permute(first, second, 0x7632);
    }
    return fragment;
  }

 private:
  [[nodiscard]] QK_HOST_DEVICE Pair look_up(uint32_t word, int byte, int pass) const {
#ifdef __CUDA_ARCH__
    if (pass == 0) {  // one dot product picks the byte, and makes it an address
      return *reinterpret_cast<const Pair *>(
          shared_pointer(__dp4a(word, uint32_t{kLineBytes} << 8 * byte, own_bank_)));
    }
    const auto *values = reinterpret_cast<const uint16_t *>(dynamic_shared_memory() + kRestsAt) +
                         (pass - 1) * kTableCodes;
#else
    const uint16_t *values = table_of(index_).passes[pass];
#endif
    return values[word >> 8 * byte & 15] | Pair{values[word >> (8 * byte + 4) & 15]} << 16;
  }

  static QK_HOST_DEVICE const auto &table_of(int index) {
#ifdef __CUDA_ARCH__
    if constexpr (kIsFloat16<Half>) {
      return kFloat16Tables.tables[index];
    } else {
      return kBFloat16Tables.tables[index];
    }
#else
    return kOperandTables<Half>.tables[index];
#endif
  }

  int index_ = 0;
  uint32_t own_bank_ = 0;  // its address in the first line
};

}  // namespace qk::cuda
