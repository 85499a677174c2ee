// The schemes that a config gives its layers, and which of them a layer has.
//
// A config chooses by names and patterns, but those are the names of the writer's model, which need
// not be the file's. So a layer's tensors rule out what they can, and its name decides only what is
// then still open. That also keeps the time linear where there is a pattern for every layer.
#pragma once

#include <qkernels.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lib/checkpoint/pattern.h"

namespace qk::checkpoint {

enum class Symmetry : uint8_t { kUnstated, kSymmetric, kAsymmetric };

struct Scheme {
  int64_t bits = 0;
  int64_t group_size = 0;  // or QK_PER_CHANNEL; 0: not stated
  Symmetry symmetry = Symmetry::kUnstated;
  bool needs_g_idx = false;
  bool is_float = false;
  int64_t group_rows = 0;  // of scales in blocks
  qk_x_precision x_precision = 0;

  bool operator==(const Scheme &) const = default;
};

class Schemes {
 public:
  explicit Schemes(std::string place) : place_(std::move(place)) {}

  // A name comes before the patterns, which count in the order given, and those before the default.
  void add_name(std::string_view name, const Scheme &scheme);
  void add_pattern(std::string_view pattern, const Scheme &scheme);
  void set_default(const Scheme &scheme) { default_ = add(scheme); }

  [[nodiscard]] const std::string &place() const { return place_; }
  [[nodiscard]] const std::vector<Scheme> &distinct() const { return distinct_; }
  [[nodiscard]] std::optional<Scheme> by_name(std::string_view layer) const;

 private:
  size_t add(const Scheme &scheme);

  std::string place_;
  std::vector<Scheme> distinct_;
  std::map<std::string, size_t, std::less<>> names_;
  std::vector<std::pair<Pattern, size_t>> patterns_;
  std::optional<size_t> default_;
};

// The schemes that one layer may still have. There is always one.
class Candidates {
 public:
  Candidates(const Schemes &schemes, std::string_view layer);

  [[nodiscard]] const std::string &place() const { return schemes_.place(); }
  [[nodiscard]] const Scheme &any() const { return left_.front(); }

  // Keeps those that fit. If none does, it keeps them all and returns false.
  bool narrow(const std::function<bool(const Scheme &)> &fits);

  // What they all say, or else what the one for this layer's name says, if that is among them.
  template <typename Value>
  std::optional<Value> agreed(Value Scheme::*field) {
    const auto is_agreed = [&] {
      return std::ranges::count(left_, any().*field, field) == std::ssize(left_);
    };
    if (!is_agreed()) {
      narrow_by_name();
    }
    return is_agreed() ? std::optional(any().*field) : std::nullopt;
  }

 private:
  void narrow_by_name();

  const Schemes &schemes_;
  std::string_view layer_;
  std::vector<Scheme> left_;
};

}  // namespace qk::checkpoint
