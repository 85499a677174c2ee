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

template <typename Family, typename Codec, typename Half, ScaleMode kMode, size_t kIndex = 0>
void instantiate_sizes(std::vector<Instantiation<typename Family::Args>> &all) {
  if constexpr (kIndex < Family::kSizes.size()) {
    constexpr int kXRows = Family::kSizes[kIndex];
    all.push_back({{Codec::kCodec, kTypeOf<Half>, kMode, kXRows},
                   Family::template kernel<Config<Codec, Half, kMode, kXRows>>()});
    instantiate_sizes<Family, Codec, Half, kMode, kIndex + 1>(all);
  }
}

// Family::kernel<Config>() for both 16-bit types, every scale mode and each of Family::kSizes.
template <typename Family, typename Codec>
std::vector<Instantiation<typename Family::Args>> instantiate() {
  std::vector<Instantiation<typename Family::Args>> all;
  const auto add_type = [&]<typename Half>() {
    instantiate_sizes<Family, Codec, Half, ScaleMode::kChannel>(all);
    instantiate_sizes<Family, Codec, Half, ScaleMode::kTile>(all);
    instantiate_sizes<Family, Codec, Half, ScaleMode::kGeneral>(all);
  };
  add_type.template operator()<__half>();
  add_type.template operator()<__nv_bfloat16>();
  return all;
}

}  // namespace qk::cuda
