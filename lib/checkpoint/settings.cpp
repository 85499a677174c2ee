#include "lib/checkpoint/settings.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "lib/core/error.h"

namespace qk::checkpoint {

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char &letter : lower) {  // not by std::tolower, which follows the program's locale
    letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  }
  return lower;
}

void Settings::fill_gaps(Json object, std::string place) {
  for (const auto &[name, value] : object.members()) {
    std::vector<Statement> &all = statements_[lowercase(name)];
    if (!all.empty() && all.back().source == sources_.size()) {
      all.pop_back();
    }
    if (!value.is(QK_SETTING_NONE)) {
      all.push_back({value, sources_.size()});
    }
  }
  sources_.push_back(std::move(place));
}

std::string Settings::place() const {
  std::string joined;
  for (const std::string &source : sources_) {
    joined += (joined.empty() ? "" : " or ") + source;
  }
  return joined;
}

std::span<const Settings::Statement> Settings::statements(std::string_view name) const {
  const auto found = statements_.find(lowercase(name));
  return found == statements_.end() ? std::span<const Statement>() : found->second;
}

std::string Settings::quote(std::string_view name, const Statement &statement) const {
  return concat(name, " in ", sources_[statement.source], " is ", statement.value.quoted());
}

std::string_view Settings::spelling(Words names) const {
  const auto *found = std::ranges::find_if(names, [&](std::string_view name) { return has(name); });
  return found == names.end() ? *names.begin() : *found;
}

Json Settings::find(std::string_view name) const {
  const std::span all = statements(name);
  return all.empty() ? Json() : all[0].value;
}

Json Settings::typed(std::string_view name, qk_setting_kind kind, const char *wanted,
                     bool is_needed) const {
  const Json value = find(name);
  if (value.is(QK_SETTING_NONE)) {
    if (is_needed) {
      fail(QK_INVALID_ARGUMENT, place(), " has no ", name);
    }
  } else if (!value.is(kind)) {
    fail(QK_INVALID_ARGUMENT, quote(name, statements(name)[0]), ", but must be ", wanted);
  }
  return value;
}

int64_t Settings::integer(std::string_view name, std::optional<int64_t> usual) const {
  // The writers' own readers also take 4.0 and "4".
  const Json given = find(name);
  if (given.is(QK_SETTING_FLOAT) && given.number() == std::trunc(given.number()) &&
      std::abs(given.number()) <= INT32_MAX) {
    return static_cast<int64_t>(given.number());
  }
  int64_t spelt = 0;
  const char *end = given.text().data() + given.text().size();
  if (const auto read = std::from_chars(end - given.text().size(), end, spelt);
      read.ec == std::errc() && read.ptr == end) {
    return spelt;
  }
  const Json value = typed(name, QK_SETTING_INTEGER, "an integer", !usual);
  return value.is(QK_SETTING_NONE) ? usual.value_or(0) : value.integer();
}

double Settings::number(std::string_view name, double usual) const {
  const qk_setting_kind kind =
      find(name).is(QK_SETTING_FLOAT) ? QK_SETTING_FLOAT : QK_SETTING_INTEGER;
  const double value = has(name) ? typed(name, kind, "a number", false).number() : usual;
  if (!std::isfinite(value)) {
    fail(QK_INVALID_ARGUMENT, quote(name, statements(name)[0]), ", but must be finite");
  }
  return value;
}

bool Settings::boolean(std::string_view name, bool usual) const {
  if (const std::string text = lowercase(find(name).text()); text == "true" || text == "false") {
    return text == "true";
  }
  if (find(name).is(QK_SETTING_INTEGER)) {
    return choice(name, {0, 1}) == 1;
  }
  return has(name) ? typed(name, QK_SETTING_BOOLEAN, "true or false", false).is_true() : usual;
}

std::vector<std::string_view> Settings::texts(std::string_view name) const {
  std::vector<std::string_view> texts;
  for (const Statement &statement : statements(name)) {
    const Json value = statement.value;
    for (const Json item :
         value.is(QK_SETTING_LIST) ? value.items() : std::vector<Json>(1, value)) {
      if (!item.is(QK_SETTING_TEXT)) {
        fail(QK_INVALID_ARGUMENT, quote(name, statement), ", but must be text or a list of texts");
      }
      texts.push_back(item.text());
    }
  }
  return texts;
}

Settings Settings::section(std::string_view name) const {
  Settings inner(typed(name, QK_SETTING_OBJECT, "an object", false), concat(name, " of ", place()));
  for (const Statement &statement : statements(name).subspan(has(name) ? 1 : 0)) {
    inner.fill_gaps(statement.value, concat(name, " of ", sources_[statement.source]));
  }
  return inner;
}

std::vector<std::pair<std::string_view, Settings>> Settings::sections(std::string_view name) const {
  constexpr size_t kMaxSections = 1 << 17;
  std::vector<std::pair<std::string_view, Json>> members;
  if (find(name).is_true() && find(name).is(QK_SETTING_LIST)) {
    for (const Json item : find(name).items()) {
      members.emplace_back("an item", item);
    }
  } else {
    members = typed(name, QK_SETTING_OBJECT, "an object", false).members();
  }
  const std::string owner = concat(name, " of ", place());
  require(members.size() <= kMaxSections, owner, " has ", members.size(),
          " entries, but may have at most ", kMaxSections);
  std::vector<std::pair<std::string_view, Settings>> inner;
  for (const auto &[key, value] : members) {
    std::string subject = excerpt(key) + " of " + owner;
    if (!value.is(QK_SETTING_OBJECT) && !value.is(QK_SETTING_NONE)) {
      fail(QK_INVALID_ARGUMENT, subject, " is ", value.quoted(), ", but must be an object");
    }
    inner.emplace_back(key, Settings(value, std::move(subject)));
  }
  return inner;
}

std::string_view Settings::chosen(std::string_view name, const Statement &statement,
                                  Words allowed) const {
  if (!statement.value.is(QK_SETTING_TEXT)) {
    fail(QK_INVALID_ARGUMENT, quote(name, statement), ", but must be text");
  }
  std::string supported;
  for (const std::string_view candidate : allowed) {
    if (lowercase(candidate) == lowercase(statement.value.text())) {
      return candidate;
    }
    supported += concat(supported.empty() ? "\"" : ", \"", candidate, '"');
  }
  fail(QK_UNSUPPORTED, quote(name, statement), ", but qkernels reads only ", supported);
}

std::string_view Settings::choice(std::string_view name, Words allowed,
                                  std::string_view usual) const {
  const Json value = typed(name, QK_SETTING_TEXT, "text", usual.empty());
  return value.is(QK_SETTING_NONE) ? usual : chosen(name, statements(name)[0], allowed);
}

int64_t Settings::choice(std::string_view name, std::initializer_list<int64_t> allowed,
                         std::optional<int64_t> usual) const {
  const int64_t value = integer(name, usual);
  if (std::ranges::count(allowed, value) == 0) {
    std::string supported;
    for (const int64_t candidate : allowed) {
      supported += concat(supported.empty() ? "" : ", ", candidate);
    }
    fail(QK_UNSUPPORTED, name, " in ", place(), " is ", value, ", but qkernels reads only ",
         supported);
  }
  return value;
}

std::string_view Settings::unanimous_choice(Words names, Words allowed, std::string_view usual,
                                            std::string_view topic) const {
  std::string first;
  for (const std::string_view name : names) {
    for (const Statement &statement : statements(name)) {
      const std::string_view value = chosen(name, statement, allowed);
      if (first.empty()) {
        first = quote(name, statement);
        usual = value;
      }
      require(value == usual, first, " and ", quote(name, statement), ", so they disagree on ",
              topic);
    }
  }
  return usual;
}

void Settings::refuse_if_set(std::string_view name, std::string_view meaning) const {
  for (const Statement &statement : statements(name)) {
    if (statement.value.is_true()) {
      fail(QK_UNSUPPORTED, quote(name, statement), ": ", meaning);
    }
  }
}

void Settings::refuse(std::string_view name, std::string_view meaning) const {
  fail(QK_UNSUPPORTED, quote(name, statements(name)[0]), ": ", meaning);
}

void Settings::warn_of_unknown(Words known, Warnings &warnings) const {
  constexpr size_t kEnoughWarnings = 32;
  for (const auto &[name, all] : statements_) {
    const auto lists_it = [word = " " + name + " "](std::string_view list) {
      return std::string(" ").append(list).append(" ").find(word) != std::string::npos;
    };
    if (!all.empty() && warnings.texts().size() < kEnoughWarnings &&
        std::ranges::none_of(known, lists_it)) {
      warnings.add("setting " + name,
                   quote(excerpt(name), all[0]) + ", which qkernels does not know, and ignores");
    }
  }
}

}  // namespace qk::checkpoint
