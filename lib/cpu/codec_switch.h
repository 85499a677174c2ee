// Turns a codec into a template argument.
#pragma once

#include "lib/core/weight_format.h"

namespace qk::cpu {

// Returns use<codec>().
template <typename Use>
auto with_codec(Codec codec, const Use &use) {
  switch (codec) {
    case Codec::kInt2:
      return use.template operator()<Codec::kInt2>();
    case Codec::kInt3:
      return use.template operator()<Codec::kInt3>();
    case Codec::kInt4:
      return use.template operator()<Codec::kInt4>();
    case Codec::kInt8:
      return use.template operator()<Codec::kInt8>();
    case Codec::kE8P:
      return use.template operator()<Codec::kE8P>();
    case Codec::kE8PResidual3:
      return use.template operator()<Codec::kE8PResidual3>();
    case Codec::kE8PResidual4:
      return use.template operator()<Codec::kE8PResidual4>();
  }
  __builtin_unreachable();
}

}  // namespace qk::cpu
