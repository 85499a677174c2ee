// The one reading of a router's ids that backends share.
//
// A *choice* is one of a token's top k: choice c is of token c / k, and names the expert ids[c].
#pragma once

#include <cstdint>

#include "lib/core/integers.h"

namespace qk {

inline constexpr int kMaxExperts = 1024;
inline constexpr int kMaxTopK = 32;
inline constexpr int kSkipped = -1;  // as an id, an entry of a map, or an expert

struct Routing {
  Integers ids;
  const int32_t *map = nullptr;  // from an id to an expert; null for the identity
  int32_t id_count = 0;          // of the map, or else of the experts
  int32_t experts = 0;

  // kSkipped for a bad id or entry too.
  [[nodiscard]] QK_HOST_DEVICE int expert_of(int64_t choice) const { return named(ids[choice]); }

  [[nodiscard]] QK_HOST_DEVICE int named(int64_t id) const {
    if (id < 0 || id >= id_count) {
      return kSkipped;
    }
    const int expert = map == nullptr ? static_cast<int>(id) : map[id];
    return expert >= 0 && expert < experts ? expert : kSkipped;
  }
};

}  // namespace qk
