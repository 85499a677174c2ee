// A kernel sets itself up for about a microsecond before its first load: its instructions and
// arguments are cold, and all warps of an SM run the same set-up at once. So the first thing that
// it does is to ask for the start of each band to be brought into L2.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/formats/tile_layout.h"

#ifdef __CUDACC__
#include "kernels/ptx/prefetch.cuh"
#endif

namespace qk::cuda {

// It comes first in a kernel's arguments, since each line of those is a cache miss.
class HeadStart {
 public:
  HeadStart() = default;

  // At most `tiles` tiles of every band, from each of `ranges` equal ranges of k. A CTA asks for
  // the shares of `cta_strips` strips, in the range blockIdx.y. It need not be the one to use them.
  HeadStart(const TileLayout &layout, const uint8_t *payload, int cta_strips, int tiles,
            int ranges = 1)
      : payload_(payload),
        band_bytes_(layout.slab_at(1, 0)),
        range_bytes_(layout.slab_at(0, layout.tiles / ranges)),
        share_bytes_(std::min(tiles, layout.tiles / ranges / kParts) * layout.slab_bytes /
                     kBandStrips),
        cta_strips_(share_bytes_ == 0 ? 0 : cta_strips),
        strips_(layout.bands * kBandStrips) {}

#ifdef __CUDACC__
  // By whole warps, each with another `index`. Those from cta_strips on have nothing to do.
  __device__ void prefetch(uint32_t index, int lane) const {
    if (index < cta_strips_) {
      const uint32_t strip = blockIdx.x * cta_strips_ + index;
      if (lane == 0 && strip < strips_) {
        prefetch_bulk(payload_ + strip / kBandStrips * band_bytes_ + blockIdx.y * range_bytes_ +
                          strip % kBandStrips * share_bytes_,
                      share_bytes_);
      }
    }
  }
#endif

 private:
  // With more than an eighth of a small matrix queued, x and the first tiles wait behind the rest.
  static constexpr int kParts = 8;

  const uint8_t *payload_ = nullptr;
  int64_t band_bytes_ = 0;
  int64_t range_bytes_ = 0;
  int32_t share_bytes_ = 0;
  uint32_t cta_strips_ = 0;
  uint32_t strips_ = 0;
};

}  // namespace qk::cuda
