// A Variant as a type, and the making of a family's instantiations.
#pragma once

#include <vector>

#include "kernels/formats/decoders.cuh"
#include "kernels/gemm/product.h"

namespace qk::cuda {

template <typename CodecType, typename HalfType, ScaleMode kScaleMode, int kBlockXRows>
struct Config {
  using Codec = CodecType;
  using Half = HalfType;
  static constexpr ScaleMode kMode = kScaleMode;
  static constexpr int kXRows = kBlockXRows;
  static constexpr int kPatches = kXRows / kPatchXRows;  // for each strip
  static constexpr int kTileBytes = tile_bytes(Codec::kBits);

  // The block's shared memory, past the codebook.
  static __device__ uint8_t *shared_memory() {
    return dynamic_shared_memory() + codebook_bytes(Codec::kCodec);
  }

  // By all of a block's threads, which must meet at a barrier before they decode.
  static __device__ void load_tables(int thread, int threads) {
    if constexpr (is_codebook(Codec::kCodec)) {
      load_codebook<Codec::kCodec>(dynamic_shared_memory(), thread, threads);
    }
  }
};

template <typename Family, typename Codec, typename Half, ScaleMode kMode, size_t kIndex = 0>
void instantiate_sizes(std::vector<Instantiation<typename Family::Args>> &all) {
  if constexpr (kIndex < Family::kSizes.size() && Family::serves(Codec::kCodec, kMode)) {
    constexpr int kXRows = Family::kSizes[kIndex];
    all.push_back({{Codec::kCodec, kTypeOf<Half>, kMode, kXRows},
                   Family::template kernel<Config<Codec, Half, kMode, kXRows>>()});
    instantiate_sizes<Family, Codec, Half, kMode, kIndex + 1>(all);
  }
}

// Family::kernel<Config>() for both 16-bit types, each of Family::kSizes and every scale mode that
// it serves.
template <typename Family, Codec kName>
std::vector<Instantiation<typename Family::Args>> instantiate() {
  std::vector<Instantiation<typename Family::Args>> all;
  with_codec(kName, [&]<typename Type>(Type) {
    const auto add_type = [&]<typename Half>() {
      instantiate_sizes<Family, Type, Half, ScaleMode::kChannel>(all);
      instantiate_sizes<Family, Type, Half, ScaleMode::kTile>(all);
      instantiate_sizes<Family, Type, Half, ScaleMode::kGeneral>(all);
    };
    if constexpr (Type::kCodec == kName) {
      add_type.template operator()<__half>();
      add_type.template operator()<__nv_bfloat16>();
    }
  });
  return all;
}

}  // namespace qk::cuda
