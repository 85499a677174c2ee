// Codes into and out of a tile, one at a time, on any processor.
#pragma once

#include "kernels/formats/decoders.cuh"
#include "lib/core/code_source.h"

namespace qk::cuda {

inline constexpr int kRun = 8;  // columns that four neighbouring lanes share
static_assert(kRun == e8p::kColumns);

// Adds one lane's codes to its words of a tile. code_at(row, column) gives 0 for any that are not
// to be set, since a strip may hold rows of several parts.
template <typename Codec, typename CodeAt>
QK_HOST_DEVICE void pack_lane(void *tile, int lane, CodeAt code_at) {
  const LaneWords<Codec, uint32_t> stored(tile, lane);
  if constexpr (is_codebook(Codec::kCodec)) {
    for (int code = 0; code < 2 * Codec::kPlaneWords; ++code) {
      const int run = 4 * (code / 2) + lane % 4;
      Codec::put(stored, lane, code, code_at(2 * (lane / 4) + code % 2, kRun * run));
    }
  } else {
    for (int i = 0; i < kLanePairs / Codec::kSlots; ++i) {
      uint32_t word = 0;
      for (int bit = 0; bit < 32; bit += Codec::kSlotBits) {
        const int pair = i * Codec::kSlots + bit % 16 / Codec::kSlotBits;
        const int column = kRun * (pair / 2) + 2 * (lane % 4) + bit / 16;
        word |= code_at(2 * (lane / 4) + pair % 2, column) << (bit + Codec::kLowBit);
      }
      Codec::fold(stored, i, word);
    }
  }
}

// The codes of one run in an even row of a tile and the row after it.
template <typename Codec>
class RunCodes {
 public:
  QK_HOST_DEVICE RunCodes(const void *tile, int even_row, int run) {
    const int first_lane = 2 * even_row;
    if constexpr (is_codebook(Codec::kCodec)) {
      const int lane = first_lane + run % 4;
      for (int odd = 0; odd < 2; ++odd) {
        words_[odd] = Codec::get(LaneWords<Codec>(tile, lane), lane, run / 4 * 2 + odd);
      }
    } else {
      const int slot = 2 * run % Codec::kSlots;
      for (int i = 0; i < 4; ++i) {
        words_[i] =
            Codec::unfold(LaneWords<Codec>(tile, first_lane + i), 2 * run / Codec::kSlots) >>
            (slot * Codec::kSlotBits + Codec::kLowBit);
      }
    }
  }

  // With a codebook, the e8p::Entry of the whole run.
  [[nodiscard]] QK_HOST_DEVICE uint32_t code(int odd, int column) const {
    if constexpr (is_codebook(Codec::kCodec)) {
      return words_[odd];
    } else {
      return words_[column / 2] >> (16 * (column % 2) + Codec::kSlotBits * odd) &
             ((1U << Codec::kBits) - 1);
    }
  }

 private:
  uint32_t words_[4] = {};
};

}  // namespace qk::cuda
