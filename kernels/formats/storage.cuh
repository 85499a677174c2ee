// Where a tile keeps its codes, whatever they mean. It runs on any processor. Each kind has
//
//   pack_lane(tile, lane, code_at)   adds one lane's codes to its words. code_at(row, column) gives
//                                    0 for any that are not to be set, since a strip may hold rows
//                                    of several parts
//   Run(tile, even_row, run)         one run of that row and the next, with code(odd, column)
#pragma once

#include <vector_types.h>

#include <type_traits>

#include "kernels/formats/tile_layout.h"
#include "kernels/ptx/bits.cuh"

namespace qk::cuda {

inline constexpr int kRun = 8;  // columns that four neighbouring lanes share

// A lane's words of one tile, where they lie in memory. `Word` may be const.
template <int kBits, typename Word = const uint32_t>
struct LaneWords {
  Word *first;

  QK_HOST_DEVICE LaneWords(std::conditional_t<std::is_const_v<Word>, const void, void> *tile,
                           int lane)
      : first(static_cast<Word *>(tile) + lane_at(kBits, lane) / 4) {}

  QK_HOST_DEVICE Word &operator[](int word) const {
    constexpr int kTogether = lane_stride(kBits) / 4;
    return first[kBits < 4 ? word : word / kTogether * kTogether * kWarpSize + word % kTogether];
  }
};

// The same in registers, where they stay only if every index is known at compile time.
template <int kBits>
struct LaneCodes {
  uint32_t words[2 * kBits];

  // From the lane's first word.
  QK_HOST_DEVICE void load(const uint8_t *first) {
    load(first, [](const auto *piece) { return *piece; });
  }

  template <typename Read>
  QK_HOST_DEVICE void load(const uint8_t *first, Read read) {
    constexpr bool kWhole = lane_stride(kBits) == kLaneBytes;
    using Piece = std::conditional_t<kWhole, uint4, uint2>;
    for (size_t i = 0; i < 8 * kBits / sizeof(Piece); ++i) {
      const Piece piece = read(reinterpret_cast<const Piece *>(
          first + i * sizeof(Piece) * (kBits == 3 ? 1 : kWarpSize)));
      memcpy(&words[i * sizeof(Piece) / 4], &piece, sizeof piece);
    }
  }

  QK_HOST_DEVICE uint32_t operator[](int word) const { return words[word]; }
};

// A code for each weight. A pair's codes lie at the same bits of the two halves of a word, in one
// of its *slots*, and a lane's 32 pairs fill the slots of its *unfolded* words in order. Narrow
// codes leave bits of each slot unused, so they are stored *folded* into fewer words.
//
// At three bits every fourth word lies in the unused bits of the three before it. Those are the low
// bits, since shifts to the left can run as multiplications, on a pipe that has less to do.
//
// At six bits it lies in their top bits. At five, the third and fourth words lie in the top bits of
// the two before them, and in the nibbles of the lane's last two words.
//
// At eight bits the pairs of the even row come first, so that no word has two rows.
template <int kBits>
struct PairStorage {
  static_assert(kBits >= 2 && kBits <= 8 && kBits != 7);
  static constexpr int kSlotBits = kBits > 4 ? 8 : 4;
  static constexpr int kSlots = 16 / kSlotBits;
  static constexpr int kLowBit = kBits == 3 ? 1 : 0;  // of a code in its slot

  // The unfolded word and the slot of a step's pair i.
  static QK_HOST_DEVICE constexpr int word_of(int step, int i) {
    return kBits == 8 ? i % 2 * kTileSteps + step : step * (4 / kSlots) + i / kSlots;
  }
  static QK_HOST_DEVICE constexpr int slot_of(int i) { return kBits == 8 ? i / 2 : i % kSlots; }

  // The unfolded word i, with anything in its unused bits.
  template <typename Words>
  static QK_HOST_DEVICE uint32_t unfold(const Words &stored, int i) {
    if constexpr (kBits == 2) {
      return stored[i / 2] >> 2 * (i % 2);
    } else if constexpr (kBits == 3) {
      const int first = i / 4 * 3;
      return i % 4 < 3 ? stored[first + i % 4]
                       : blend(kLowBits << 3, stored[first + 2] << 3,
                               blend(kLowBits << 2, stored[first + 1] << 2, stored[first] << 1));
    } else if constexpr (kBits == 5) {
      const int first = i / 4 * 2;
      if (i % 4 < 2) {
        return stored[first + i % 4];
      }
      return i % 4 == 2 ? blend(low(4), stored[kNibblesAt + i / 8] >> (i & 4), stored[first] >> 1)
                        : blend(low(2), stored[first] >> 6, stored[first + 1] >> 3);
    } else if constexpr (kBits == 6) {
      const int first = i / 4 * 3;
      return i % 4 < 3 ? stored[first + i % 4]
                       : blend(low(4), blend(low(2), stored[first] >> 6, stored[first + 1] >> 4),
                               stored[first + 2] >> 2);
    } else {
      return stored[i];
    }
  }

  // Adds that word, whose unused bits are zero, to the stored ones.
  template <typename Words>
  static QK_HOST_DEVICE void fold(const Words &stored, int i, uint32_t word) {
    if constexpr (kBits == 2) {
      stored[i / 2] |= word << 2 * (i % 2);
    } else if constexpr (kBits == 5) {
      const int first = i / 4 * 2;
      if (i % 4 < 2) {
        stored[first + i % 4] |= word;
      } else if (i % 4 == 2) {
        stored[kNibblesAt + i / 8] |= (word & low(4)) << (i & 4);
        stored[first] |= (word & ~low(4)) << 1;
      } else {
        stored[first] |= (word & low(2)) << 6;
        stored[first + 1] |= (word & ~low(2)) << 3;
      }
    } else if constexpr (kBits != 3 && kBits != 6) {
      stored[i] |= word;
    } else if (i % 4 < 3) {
      stored[i / 4 * 3 + i % 4] |= word;
    } else {
      for (int third = 0; third < 3; ++third) {
        stored[i / 4 * 3 + third] |=
            kBits == 3 ? word >> (third + 1) & kLowBits : (word >> 2 * third & low(2)) << 6;
      }
    }
  }

  template <typename CodeAt>
  static QK_HOST_DEVICE void pack_lane(void *tile, int lane, CodeAt code_at) {
    const LaneWords<kBits, uint32_t> stored(tile, lane);
    for (int i = 0; i < kLanePairs / kSlots; ++i) {
      uint32_t word = 0;
      for (int bit = 0; bit < 32; bit += kSlotBits) {
        const int pair = pair_in(i, bit % 16 / kSlotBits);
        const int column = kRun * (pair / 2) + 2 * (lane % 4) + bit / 16;
        word |= code_at(2 * (lane / 4) + pair % 2, column) << (bit + kLowBit);
      }
      fold(stored, i, word);
    }
  }

  class Run {
   public:
    QK_HOST_DEVICE Run(const void *tile, int even_row, int run) {
      const int pair = 2 * (run % 2);  // of the even row, in its step
      const int shift = slot_of(pair) * kSlotBits + kLowBit;
      for (int i = 0; i < 4; ++i) {
        const LaneWords<kBits> stored(tile, 2 * even_row + i);
        words_[0][i] = unfold(stored, word_of(run / 2, pair)) >> shift;
        words_[1][i] =
            kBits == 8 ? stored[word_of(run / 2, 1)] >> shift : words_[0][i] >> kSlotBits;
      }
    }

    [[nodiscard]] QK_HOST_DEVICE uint32_t code(int odd, int column) const {
      return words_[odd][column / 2] >> 16 * (column % 2) & ((1U << kBits) - 1);
    }

   private:
    uint32_t words_[2][4] = {};
  };

 private:
  static constexpr uint32_t kLowBits = 0x11111111;
  static constexpr int kNibblesAt = 8;

  static QK_HOST_DEVICE constexpr int pair_in(int word, int slot) {
    return kBits == 8 ? word % kTileSteps * 4 + 2 * slot + word / kTileSteps : word * kSlots + slot;
  }

  // That many bits of each byte.
  static QK_HOST_DEVICE constexpr uint32_t low(int bits) {
    return ((1U << bits) - 1) * 0x01010101U;
  }
};

// A 16-bit code for each run, so lanes hold whole runs and not the tile's pairs: word u of lane l
// has run 4 * u + l % 4 of the lane's even row, then of its odd row. The codes of any residual, of
// 16 or 8 bits, are in the words that follow.
//
// In the upper half of the lanes, the two bytes of a 16-bit code are swapped. That spreads their
// lookups over the banks.
template <int kBits>
struct RunStorage {
  static constexpr int kMainWords = 4;
  static constexpr int kResidualBits = kRun * kBits - 16;

  template <typename CodeAt>
  static QK_HOST_DEVICE void pack_lane(void *tile, int lane, CodeAt code_at) {
    const LaneWords<kBits, uint32_t> stored(tile, lane);
    for (int i = 0; i < 2 * kMainWords; ++i) {
      const uint32_t code = code_at(2 * (lane / 4) + i % 2, kRun * (4 * (i / 2) + lane % 4));
      stored[i / 2] |= as_stored(code & 0xffff, lane) << 16 * (i % 2);
      if constexpr (kResidualBits != 0) {
        const uint32_t residual = kResidualBits == 16 ? as_stored(code >> 16, lane) : code >> 16;
        stored[kMainWords + i * kResidualBits / 32] |= residual << i * kResidualBits % 32;
      }
    }
  }

  class Run {
   public:
    QK_HOST_DEVICE Run(const void *tile, int even_row, int run) {
      const int lane = 2 * even_row + run % 4;
      const LaneWords<kBits> stored(tile, lane);
      for (int odd = 0; odd < 2; ++odd) {
        const int i = run / 4 * 2 + odd;
        codes_[odd] = as_stored(stored[i / 2] >> 16 * odd & 0xffff, lane);
        if constexpr (kResidualBits != 0) {
          const uint32_t residual =
              stored[kMainWords + i * kResidualBits / 32] >> i * kResidualBits % 32 &
              ((1 << kResidualBits) - 1);
          codes_[odd] |= (kResidualBits == 16 ? as_stored(residual, lane) : residual) << 16;
        }
      }
    }

    [[nodiscard]] QK_HOST_DEVICE uint32_t code(int odd, int /*column*/) const {
      return codes_[odd];
    }

   private:
    uint32_t codes_[2] = {};
  };

 private:
  static QK_HOST_DEVICE uint32_t as_stored(uint32_t code, int lane) {
    return lane < kWarpSize / 2 ? code : code >> 8 | (code & 0xff) << 8;
  }
};

template <typename Format>
using Storage =
    std::conditional_t<Format::kTraits.code_columns == kRun, RunStorage<Format::kTraits.bits>,
                       PairStorage<Format::kTraits.bits>>;

}  // namespace qk::cuda
