// QuIP#'s codebooks under their outside names, and the multipliers of a whole layer.
#pragma once

#include <qkernels.h>

#include <cstdint>

#include "lib/core/formats/e8p.h"

namespace qk {

// Refuses an unknown codebook, and `bits` that are neither 0 nor its width.
FormatId codebook_format(qk_codebook codebook, int bits);

// 0 for any other format.
qk_codebook codebook_of(FormatId id);

// Its scale is `given` if that is positive, and otherwise the usual one.
e8p::Residual residual_of(FormatId id, double given);

// Refuses a shape that a codebook, or with `has_transforms` a whole layer, cannot have.
void require_codebook_shape(int64_t n, int64_t k, bool has_transforms);

// The floats of a whole layer, which lie one after another:
//
//   y = fuse_scales * (sv * U W U^T (su * x) + bias).
template <typename Float>
struct LayerScales {
  Float *su;           // [k], with scaleWH divided out
  Float *sv;           // [n], with Wscale multiplied in
  Float *fuse_scales;  // [n]
  Float *outputs;      // [n], the product of those two

  LayerScales(Float *first, int64_t n, int64_t k)
      : su(first), sv(su + k), fuse_scales(sv + n), outputs(fuse_scales + n) {}
};

constexpr int64_t layer_scale_count(int64_t n, int64_t k) { return k + 3 * n; }

// Bytes of workspace between a layer's steps: 64 MiB of rows, and their peaks. Taller calls run in
// chunks of rows.
inline constexpr int64_t kLayerChunkBudget = int64_t{65} << 20;

}  // namespace qk
