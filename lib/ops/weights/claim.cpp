#include "lib/ops/weights/claim.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <set>
#include <tuple>
#include <vector>

#include "lib/core/error.h"
#include "lib/core/tensor.h"

namespace qk {
namespace {

// By the bit width of the size first. That bounds how far before an address a claim on it can
// begin.
using Key = std::tuple<int, uintptr_t, Claim *>;

struct Registry {
  std::mutex mutex;
  std::set<Key> claims;
};

Registry &registry() {
  static Registry &all = *new Registry;  // handles may be destroyed after static objects are
  return all;
}

int width_of(int64_t bytes) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(bytes)));
}

}  // namespace

Claim::Claim(const char *block, int64_t bytes, const BlockHeader &header)
    : address_(reinterpret_cast<uintptr_t>(block)), bytes_(bytes), header_(header) {
  const std::scoped_lock lock(registry().mutex);
  registry().claims.emplace(width_of(bytes_), address_, this);
}

Claim::~Claim() {
  const std::scoped_lock lock(registry().mutex);
  registry().claims.erase({width_of(bytes_), address_, this});
}

void Claim::require_current(const char *handle) const {
  require(current_, handle, " is out of date: its block has since been packed in another format; ",
          "use the handle from that packing");
}

void Claim::before_packing(const char *block, int64_t bytes, const WillHold &will_hold) {
  const auto begin = reinterpret_cast<uintptr_t>(block);
  const auto stays_right = [&](const Claim *claim) {
    return will_hold(static_cast<int64_t>(claim->address_ - begin), claim->header_);
  };
  const std::scoped_lock lock(registry().mutex);
  const std::set<Key> &claims = registry().claims;
  std::vector<Claim *> met;
  for (int width = 0; width <= width_of(kMaxExtentBytes); ++width) {
    const uintptr_t earliest = begin - std::min(begin, uintptr_t{1} << width);
    const auto end = claims.lower_bound({width, begin + bytes, nullptr});
    for (auto key = claims.lower_bound({width, earliest, nullptr}); key != end; ++key) {
      if (Claim *claim = std::get<Claim *>(*key); claim->address_ + claim->bytes_ > begin) {
        require(stays_right(claim) || !claim->captured_,
                "block holds weights of another format, whose handle a graph has captured; give ",
                "that handle's format in qk_pack_args, or destroy it and its graphs first");
        met.push_back(claim);
      }
    }
  }
  for (Claim *claim : met) {
    // For good: its format may come back as room for experts, which still holds the other's bytes.
    if (!stays_right(claim)) {
      claim->current_ = false;
    }
  }
}

}  // namespace qk
