// Every codec. A *decoder* turns a lane's words of a tile into the fragment of one step, whose
// values are exact multiples of its kUnit; the kernel chooses where to scale them.
#pragma once

#include "kernels/formats/e8p.cuh"
#include "kernels/formats/integer.cuh"
#include "kernels/formats/tile_layout.h"

namespace qk::cuda {

// Calls visit(the codec of this name).
template <typename Visit>
constexpr auto with_codec(Codec name, Visit visit) {
  switch (name) {
    case Codec::kInt2:
      return visit(Int2{});
    case Codec::kInt3:
      return visit(Int3{});
    case Codec::kInt4:
      return visit(Int4{});
    case Codec::kInt8:
      return visit(Int8{});
    case Codec::kE8P:
      return visit(E8P<Codec::kE8P>{});
    case Codec::kE8PResidual3:
      return visit(E8P<Codec::kE8PResidual3>{});
    case Codec::kE8PResidual4:
      return visit(E8P<Codec::kE8PResidual4>{});
  }
  __builtin_unreachable();
}

template <typename Codec, typename Half, ColumnOrder kOrder = ColumnOrder::kNatural>
using Decoder = std::conditional_t<is_codebook(Codec::kCodec), CodebookDecoder<Codec, Half, kOrder>,
                                   IntegerDecoder<Codec, Half>>;

// A lane's words of one tile, where they lie in memory. `Word` may be const.
template <typename Codec, typename Word = const uint32_t>
struct LaneWords {
  Word *first;

  QK_HOST_DEVICE LaneWords(std::conditional_t<std::is_const_v<Word>, const void, void> *tile,
                           int lane)
      : first(static_cast<Word *>(tile) + lane * (lane_stride(Codec::kBits) / 4)) {}

  QK_HOST_DEVICE Word &operator[](int word) const {
    return first[Codec::kBits < 4 ? word : word / 4 * (kChunkBytes / 4) + word % 4];
  }
};

// The same in registers, where they stay only if every index is known at compile time.
template <typename Codec>
struct LaneCodes {
  uint32_t words[2 * Codec::kBits];

  // From the lane's first word.
  QK_HOST_DEVICE void load(const uint8_t *first) {
    constexpr bool kWhole = lane_stride(Codec::kBits) == kLaneBytes;
    using Piece = std::conditional_t<kWhole, uint4, uint2>;
    for (size_t i = 0; i < 8 * Codec::kBits / sizeof(Piece); ++i) {
      const Piece piece =
          *reinterpret_cast<const Piece *>(first + i * (kWhole ? kChunkBytes : sizeof(Piece)));
      memcpy(&words[i * sizeof(Piece) / 4], &piece, sizeof piece);
    }
  }

  QK_HOST_DEVICE uint32_t operator[](int word) const { return words[word]; }
};

}  // namespace qk::cuda
