#include "lib/core/formats/codebook.h"

#include <algorithm>
#include <array>

#include "lib/core/error.h"
#include "lib/core/formats/e8p.h"
#include "lib/core/hadamard.h"

namespace qk {

namespace {

// In the order of their QK_CODEBOOK_* values.
std::array<FormatId, 3> codebooks() {
  return {id_of<E8P>(), id_of<E8PResidual3>(), id_of<E8PResidual4>()};
}

}  // namespace

FormatId codebook_format(qk_codebook codebook, int bits) {
  require(codebook >= QK_CODEBOOK_E8P12 && codebook <= QK_CODEBOOK_E8P12_RVQ4B, "codebook is ",
          codebook, ", but must be a QK_CODEBOOK_* value: E8P12, E8P12RVQ3B or E8P12RVQ4B");
  const FormatId id = codebooks()[codebook - QK_CODEBOOK_E8P12];
  const FormatTraits &traits = traits_of(id);
  require(bits == 0 || bits == traits.bits, "bits is ", bits, ", but the codebook ", traits.name,
          " has ", traits.bits);
  return id;
}

qk_codebook codebook_of(FormatId id) {
  const auto all = codebooks();
  const auto *found = std::ranges::find(all, id);
  return found == all.end() ? 0 : QK_CODEBOOK_E8P12 + static_cast<int>(found - all.begin());
}

e8p::Residual residual_of(FormatId id, double given) {
  constexpr double kLeast = 0x1p-10;  // every weight then fits in float16
  constexpr double kMost = 0x1p10;
  const int bits = traits_of(id).residual_bits;
  if (bits == 0) {
    return {};
  }
  if (given <= 0) {
    return {bits, bits == 8 ? 2.04F : 3.45F};
  }
  require(given >= kLeast && given <= kMost, "residual_scale is ", given,
          ", but must be from 1/1024 to 1024, or 0 for the codebook's usual one");
  return {bits, static_cast<float>(given)};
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
