// A Variant as a type, and the making of a family's instantiations.
#pragma once

#include <vector>

#include "kernels/codecs.cuh"
#include "kernels/product.h"

namespace qk::cuda {

template <typename CodecType, typename HalfType, ScaleMode kScaleMode, int kBlockXRows>
struct Config {
  using Codec = CodecType;
  using Half = HalfType;
  static constexpr ScaleMode kMode = kScaleMode;
  static constexpr int kXRows = kBlockXRows;
  static constexpr int kPatches = kXRows / kPatchXRows;  // for each strip
  static constexpr int kTileBytes = tile_bytes(Codec::kBits);

  // The span within its tile that a step belongs to.
  static __device__ int span_of(const TileLayout &layout, int step) {
    return kMode == ScaleMode::kGeneral ? step >> layout.span_shift : 0;
  }

  // For a step from 0 to kTileSteps.
  static __device__ bool starts_span(const TileLayout &layout, int step) {
    return kMode != ScaleMode::kChannel &&
           (step % kTileSteps == 0 || span_of(layout, step) != span_of(layout, step - 1));
  }
};

// Family::kernel<Config>() for both 16-bit types, every scale mode and each of kXRows.
template <typename Family, typename Codec, int... kXRows>
std::vector<Instantiation<typename Family::Args>> instantiate() {
  std::vector<Instantiation<typename Family::Args>> all;
  const auto add_mode = [&]<typename Half, ScaleMode kMode>() {
    (all.push_back({{Codec::kCodec, kTypeOf<Half>, kMode, kXRows},
                    Family::template kernel<Config<Codec, Half, kMode, kXRows>>()}),
     ...);
  };
  const auto add_type = [&]<typename Half>() {
    add_mode.template operator()<Half, ScaleMode::kChannel>();
    add_mode.template operator()<Half, ScaleMode::kTile>();
    add_mode.template operator()<Half, ScaleMode::kGeneral>();
  };
  add_type.template operator()<__half>();
  add_type.template operator()<__nv_bfloat16>();
  return all;
}

}  // namespace qk::cuda
