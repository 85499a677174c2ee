#include "lib/checkpoint/pattern.h"

// libstdc++ recurses over the states of a pattern, so this bounds its use of the stack.
#define _GLIBCXX_REGEX_STATE_LIMIT 4096  // NOLINT(bugprone-reserved-identifier)
#include <algorithm>
#include <cstring>
#include <regex>

#include "lib/core/error.h"
#include "lib/text/messages.h"

namespace qk::checkpoint {
namespace {

// Its parser recurses over bytes and parentheses. With these limits, 1 MiB of stack is enough.
constexpr size_t kMaxPatternBytes = 1024;
constexpr int64_t kMaxParentheses = 100;
constexpr int64_t kMaxPasses = 256;  // over a name

// libstdc++ then follows all paths at once, and never backtracks.
constexpr auto kSyntax =
    std::regex::ECMAScript | std::regex::nosubs | std::regex_constants::__polynomial;

// Each lookahead is one more pass, and they may nest. This iterator ends a match that takes too
// many.
struct Cursor {
  using iterator_category = std::bidirectional_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char *;
  using reference = const char &;

  const char *at = nullptr;
  int64_t *steps_left = nullptr;

  reference operator*() const { return *at; }
  bool operator==(const Cursor &other) const { return at == other.at; }
  Cursor &operator--() {
    --at;
    return *this;
  }
  Cursor &operator++() {
    if (--*steps_left < 0) {
      throw std::regex_error(std::regex_constants::error_complexity);
    }
    ++at;
    return *this;
  }
};

// Whether ECMAScript would refuse what Python means by the text, or take it for something else.
bool has_foreign_syntax(std::string_view text) {
  constexpr std::string_view kEscapes = "ACEGHKNPQRUVXZaceghkpuxz0123456789";
  for (; !text.empty(); text.remove_prefix(text.starts_with('\\') && text.size() > 1 ? 2 : 1)) {
    const char next = text.size() > 1 ? text[1] : '\0';
    const bool is_foreign_group = text.starts_with("(?") && !text.starts_with("(?:") &&
                                  !text.starts_with("(?=") && !text.starts_with("(?!");
    const bool is_possessive = next == '+' && std::string_view("*+?}").find(text[0]) != text.npos;
    if (is_foreign_group || is_possessive || text.starts_with("{,") || text.starts_with("[]") ||
        text.starts_with("[^]") || (text[0] == '\\' && kEscapes.find(next) != kEscapes.npos)) {
      return true;
    }
  }
  return false;
}

// libstdc++ 12 lets a count of repeats overflow.
bool has_huge_count(std::string_view text) {
  constexpr int kMaxDigits = 9;
  int digits = 0;
  for (const char letter : text.substr(std::min(text.find('{'), text.size()))) {
    digits = letter >= '0' && letter <= '9' ? digits + 1 : 0;
    if (digits > kMaxDigits) {
      return true;
    }
  }
  return false;
}

// The longest text that every match holds, for the plain patterns that programs write for each
// layer. Seeking it rules out a name a hundred times faster than the matcher does.
std::string needed_text(std::string_view pattern) {
  std::string longest;
  if (pattern.find_first_of("|([{") != std::string_view::npos) {
    return longest;
  }
  std::string run;
  for (size_t at = 0; at < pattern.size(); ++at) {
    const bool is_dot = pattern.substr(at).starts_with("\\.");
    const bool is_literal = is_dot || !std::strchr("\\.^$*+?", pattern[at]);
    at += pattern[at] == '\\' ? 1 : 0;
    const bool is_optional =
        pattern.substr(std::min(at + 1, pattern.size())).find_first_of("*?") == 0;
    if (is_literal && !is_optional) {
      run += pattern[at];
      longest = run.size() > longest.size() ? run : longest;
    } else {
      run.clear();
    }
  }
  return longest;
}

}  // namespace

struct Pattern::Compiled {
  // A type of our own, so that the linker merges no code that was compiled with another limit.
  struct Traits : std::regex_traits<char> {};

  std::basic_regex<char, Traits> regex;
  std::string needed;
};

Pattern::Pattern(std::string_view text, const std::string &place)
    : subject_("the pattern '" + excerpt(text) + "' in " + place) {
  const auto refuse = [&](const std::string &reason) {
    fail(QK_INVALID_ARGUMENT, place, " has the bad pattern '", excerpt(text), "': ", reason);
  };
  if (text.size() > kMaxPatternBytes || std::ranges::count(text, '(') > kMaxParentheses) {
    refuse(concat("it has more than ", kMaxPatternBytes, " bytes or ", kMaxParentheses, " groups"));
  }
  if (has_huge_count(text)) {
    refuse("it is too large");
  }
  if (has_foreign_syntax(text)) {
    return;
  }
  try {
    const auto compiled = std::make_shared<Compiled>();
    compiled->regex.imbue(std::locale::classic());
    compiled->regex.assign(text.begin(), text.end(), kSyntax);
    compiled->needed = needed_text(text);
    compiled_ = compiled;
  } catch (const std::regex_error &error) {
    refuse(error.code() == std::regex_constants::error_space ? "it is too large" : error.what());
  }
}

bool Pattern::matches_start_of(std::string_view name) const {
  if (compiled_ == nullptr) {
    fail(QK_UNSUPPORTED, "the scheme of ", name, " depends on ", subject_,
         ", whose syntax is not supported");
  }
  if (name.find(compiled_->needed) == std::string_view::npos) {
    return false;
  }
  int64_t steps = kMaxPasses * (std::ssize(name) + 1);
  const char *first = name.data();
  try {
    return std::regex_search(Cursor{first, &steps}, Cursor{first + name.size(), &steps},
                             compiled_->regex, std::regex_constants::match_continuous);
  } catch (const std::regex_error &) {
    fail(QK_UNSUPPORTED, subject_, " looks ahead too often to be matched with ", name);
  }
}

}  // namespace qk::checkpoint
