// The regular expressions by which configs choose layers.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace qk::checkpoint {

class Pattern {
 public:
  // Refuses one that is malformed or too long. `place` says where it stands.
  Pattern(std::string_view text, const std::string &place);

  // As Python's re.match, in time linear in the name's length. It refuses syntax that only Python
  // and PCRE have, such as lookbehind, which is thus harmless in a pattern that is never needed.
  [[nodiscard]] bool matches_start_of(std::string_view name) const;

 private:
  struct Compiled;

  std::string subject_;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace qk::checkpoint
