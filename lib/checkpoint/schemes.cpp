#include "lib/checkpoint/schemes.h"

#include "lib/core/error.h"

namespace qk::checkpoint {
namespace {

constexpr size_t kMaxSchemes = 256;
constexpr size_t kMaxPatterns = 1 << 16;

}  // namespace

size_t Schemes::add(const Scheme &scheme) {
  const size_t index = std::ranges::find(distinct_, scheme) - distinct_.begin();
  if (index == distinct_.size()) {
    require(index < kMaxSchemes, place_, " has more than ", kMaxSchemes, " different schemes");
    distinct_.push_back(scheme);
  }
  return index;
}

void Schemes::add_name(std::string_view name, const Scheme &scheme) {
  names_[std::string(name)] = add(scheme);
}

void Schemes::add_pattern(std::string_view pattern, const Scheme &scheme) {
  require(patterns_.size() < kMaxPatterns, place_, " has more than ", kMaxPatterns, " patterns");
  patterns_.emplace_back(Pattern(pattern, place_), add(scheme));
}

std::optional<Scheme> Schemes::by_name(std::string_view layer) const {
  if (const auto named = names_.find(layer); named != names_.end()) {
    return distinct_[named->second];
  }
  for (const auto &[pattern, index] : patterns_) {
    if (pattern.matches_start_of(layer)) {
      return distinct_[index];
    }
  }
  return default_ ? std::optional(distinct_[*default_]) : std::nullopt;
}

Candidates::Candidates(const Schemes &schemes, std::string_view layer)
    : schemes_(schemes), layer_(layer), left_(schemes.distinct()) {
  require(!left_.empty(), layer, " is quantized, but no group in ", place(), " targets it");
}

bool Candidates::narrow(const std::function<bool(const Scheme &)> &fits) {
  if (std::ranges::none_of(left_, fits)) {
    return false;
  }
  std::erase_if(left_, std::not_fn(fits));
  return true;
}

void Candidates::narrow_by_name() {
  const std::optional<Scheme> named = schemes_.by_name(layer_);
  narrow([&](const Scheme &scheme) { return scheme == named; });
}

}  // namespace qk::checkpoint
