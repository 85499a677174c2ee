// A format and a Variant as a type, and the walk over those that a format needs.
#pragma once

#include <span>
#include <utility>

#include "kernels/formats/decoder.cuh"
#include "kernels/gemm/product.h"
#include "kernels/ptx/copy.cuh"

namespace qk::cuda {

template <typename FormatType, typename HalfType, ScaleMode kScaleMode, int kTaskXRows,
          bool kHasByteX = false>
struct Config {
  using Format = FormatType;
  using Half = HalfType;
  static constexpr ScaleMode kMode = kScaleMode;
  static constexpr int kXRows = kTaskXRows;
  static constexpr bool kByteX = kHasByteX;
  static constexpr bool kXHasGroups = kByteX && x_has_groups(kMode);
  static constexpr Variant kVariant{kTypeOf<Half>, kMode, kXRows, kByteX};

  static constexpr int kBits = Format::kTraits.bits;
  static constexpr int kPatches = kXRows / kPatchXRows;  // for each strip
  static constexpr int kTileBytes = tile_bytes(kBits);
  static constexpr int kXRowBytes = tile_panels(kByteX) * kPanelRowBytes;  // of a tile
  static constexpr int kTableBytes = Format::kTraits.table_bytes;
  static_assert(kTableBytes % kPanelAlignment == 0);

  // The CTA's shared memory, past the decoder's tables.
  static __device__ uint8_t *shared_memory() { return dynamic_shared_memory() + kTableBytes; }

  // By all of a CTA's threads, which must meet at a barrier before they decode.
  static __device__ void load_tables(const TileLayout &layout, int thread, int threads) {
    if constexpr (kTableBytes != 0) {
      Decoder<Format, Half>::load_tables(layout, thread, threads);
    }
  }
};

#ifdef QK_SAMPLE
// For cmake/samples.cmake: the smallest task and the largest, each in one type.
template <typename Format, auto kSizesOf, ScaleModes kModes, bool kByteX = false, typename Visit>
void for_each_config(Visit visit) {
  constexpr ScaleMode kMode =
      kModes.general ? ScaleMode::kGeneral : (kModes.tile ? ScaleMode::kTile : ScaleMode::kChannel);
  if constexpr (kModes.has(kMode)) {
    constexpr std::span kSizes = kSizesOf(Format::kTraits);
    visit.template operator()<Config<Format, __half, kMode, kSizes.front(), kByteX>>();
    visit.template operator()<Config<Format, __nv_bfloat16, kMode, kSizes.back(), kByteX>>();
  }
}
#else
// Calls visit<Config>() for both 16-bit types, each of kModes and each of kSizesOf(the traits).
template <typename Format, auto kSizesOf, ScaleModes kModes, bool kByteX = false, typename Visit>
void for_each_config(Visit visit) {
  const auto visit_size = [&]<ScaleMode kMode, int kXRows>() {
    if constexpr (kModes.has(kMode)) {
      visit.template operator()<Config<Format, __half, kMode, kXRows, kByteX>>();
      visit.template operator()<Config<Format, __nv_bfloat16, kMode, kXRows, kByteX>>();
    }
  };
  const auto visit_modes = [&]<int kXRows>() {
    visit_size.template operator()<ScaleMode::kChannel, kXRows>();
    visit_size.template operator()<ScaleMode::kTile, kXRows>();
    visit_size.template operator()<ScaleMode::kGeneral, kXRows>();
  };
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    (visit_modes.template operator()<kSizesOf(Format::kTraits)[kIndex]>(), ...);
  }(std::make_index_sequence<kSizesOf(Format::kTraits).size()>());
}
#endif

}  // namespace qk::cuda
