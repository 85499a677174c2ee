// Objects of config files, read with messages that say where a bad value stands.
#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lib/text/json.h"
#include "lib/text/messages.h"

namespace qk::checkpoint {

using Words = std::initializer_list<std::string_view>;

// Names and values may have any letter case, and a null counts as absent. A setting that is absent
// and has no `usual` value is refused.
class Settings {
 public:
  Settings() = default;
  Settings(Json object, std::string place) { fill_gaps(object, std::move(place)); }

  // Adds an object whose settings count only where the earlier ones are silent.
  void fill_gaps(Json object, std::string place);

  [[nodiscard]] bool is_empty() const { return sources_.empty(); }
  [[nodiscard]] std::string place() const;

  // The first of a setting's spellings that is there, or else the first.
  [[nodiscard]] std::string_view spelling(Words names) const;
  [[nodiscard]] Json find(std::string_view name) const;
  [[nodiscard]] bool has(std::string_view name) const { return !find(name).is(QK_SETTING_NONE); }

  [[nodiscard]] int64_t integer(std::string_view name, std::optional<int64_t> usual = {}) const;
  [[nodiscard]] double number(std::string_view name, double usual) const;
  [[nodiscard]] bool boolean(std::string_view name, bool usual) const;
  // A list of texts, which may be written as one text alone. Each file adds its own.
  [[nodiscard]] std::vector<std::string_view> texts(std::string_view name) const;
  [[nodiscard]] Settings section(std::string_view name) const;
  // The objects within an object, in the file's order, or within a list.
  [[nodiscard]] std::vector<std::pair<std::string_view, Settings>> sections(
      std::string_view name) const;

  // One of the values that are supported; any other is QK_UNSUPPORTED.
  std::string_view choice(std::string_view name, Words allowed, std::string_view usual = {}) const;
  int64_t choice(std::string_view name, std::initializer_list<int64_t> allowed,
                 std::optional<int64_t> usual = {}) const;
  // For what the tensors cannot tell: every spelling in every file must say the same of `topic`.
  std::string_view unanimous_choice(Words names, Words allowed, std::string_view usual,
                                    std::string_view topic) const;

  // QK_UNSUPPORTED, for a setting that must be absent, false or empty in every file.
  void refuse_if_set(std::string_view name, std::string_view meaning) const;
  [[noreturn]] void refuse(std::string_view name, std::string_view meaning) const;

  // `known` are lists of names, with spaces between them.
  void warn_of_unknown(Words known, Warnings &warnings) const;

 private:
  struct Statement {
    Json value;
    size_t source;
  };

  [[nodiscard]] std::span<const Statement> statements(std::string_view name) const;
  [[nodiscard]] std::string quote(std::string_view name, const Statement &statement) const;
  [[nodiscard]] Json typed(std::string_view name, qk_setting_kind kind, const char *wanted,
                           bool is_needed) const;
  [[nodiscard]] std::string_view chosen(std::string_view name, const Statement &statement,
                                        Words allowed) const;

  std::vector<std::string> sources_;
  std::map<std::string, std::vector<Statement>, std::less<>> statements_;  // by lowercase name
};

std::string lowercase(std::string_view text);

}  // namespace qk::checkpoint
