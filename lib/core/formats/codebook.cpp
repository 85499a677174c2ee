#include "lib/core/formats/codebook.h"

#include "lib/core/error.h"
#include "lib/core/formats/e8p.h"
#include "lib/core/hadamard.h"

namespace qk {

Codec codebook_codec(qk_codebook codebook, int bits) {
  require(codebook >= QK_CODEBOOK_E8P12 && codebook <= QK_CODEBOOK_E8P12_RVQ4B, "codebook is ",
          codebook, ", but must be a QK_CODEBOOK_* value: E8P12, E8P12RVQ3B or E8P12RVQ4B");
  const Codec codec{static_cast<int32_t>(Codec::kE8P) + codebook - QK_CODEBOOK_E8P12};
  require(bits == 0 || bits == bits_of(codec), "bits is ", bits, ", but the codebook ",
          name_of(codec), " has ", bits_of(codec));
  return codec;
}

qk_codebook codebook_of(Codec codec) {
  return is_codebook(codec) ? QK_CODEBOOK_E8P12 + bits_of(codec) - bits_of(Codec::kE8P) : 0;
}

float residual_scale_of(Codec codec, double given) {
  constexpr double kLeast = 0x1p-10;  // every weight then fits in float16
  constexpr double kMost = 0x1p10;
  if (!has_residual(codec)) {
    return 0;
  }
  if (given <= 0) {
    return codec == Codec::kE8PResidual3 ? 2.04F : 3.45F;
  }
  require(given >= kLeast && given <= kMost, "residual_scale is ", given,
          ", but must be from 1/1024 to 1024, or 0 for the codebook's usual one");
  return static_cast<float>(given);
}

void require_codebook_shape(int64_t n, int64_t k, bool has_transforms) {
  require(k % e8p::kColumns == 0, "k is ", k, ", but a codebook needs a multiple of ",
          e8p::kColumns);
  if (has_transforms) {
    hadamard::require_length(n, "n");
    hadamard::require_length(k, "k");
  }
}

}  // namespace qk
