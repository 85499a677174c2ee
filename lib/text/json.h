// JSON as Python writes it, with NaN and Infinity. Only json.cpp sees the parser.
#pragma once

#include <qkernels.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace qk {

inline constexpr size_t kMaxJsonBytes = 100'000'000;

// A value of a JsonDocument, which must outlive it. Null and absent are both QK_SETTING_NONE.
class Json {
 public:
  Json() = default;

  [[nodiscard]] qk_setting_kind kind() const;
  [[nodiscard]] bool is(qk_setting_kind wanted) const { return kind() == wanted; }

  // These give zero or nothing for a value of another kind.
  [[nodiscard]] int64_t integer() const;  // also of a boolean, or the length of a list
  [[nodiscard]] double number() const;
  [[nodiscard]] std::string_view text() const;  // a NUL follows it
  [[nodiscard]] std::vector<Json> items() const;
  [[nodiscard]] std::vector<std::pair<std::string_view, Json>> members() const;

  // A member, or the item that `key` numbers. Of members with one name, the last counts.
  [[nodiscard]] Json operator[](std::string_view key) const;

  // What a JSON Pointer names. Its first slash may be left out.
  [[nodiscard]] Json at(std::string_view pointer) const;

  // As Python takes it: false, zero and whatever is empty are not.
  [[nodiscard]] bool is_true() const;

  // For messages.
  [[nodiscard]] std::string quoted() const;

 private:
  friend class JsonDocument;
  explicit Json(const void *value) : value_(value) {}

  const void *value_ = nullptr;
};

class JsonDocument {
 public:
  // Parses an object from UTF-8. A refusal begins with `subject`.
  JsonDocument(std::string_view text, std::string_view subject);

  [[nodiscard]] Json root() const { return Json(root_.get()); }

 private:
  std::shared_ptr<const void> root_;
};

// In an object, text() gives each key.
class JsonWriter {
 public:
  JsonWriter();
  ~JsonWriter();
  JsonWriter(const JsonWriter &) = delete;
  JsonWriter &operator=(const JsonWriter &) = delete;

  void start_object();
  void end_object();
  void start_list();
  void end_list();
  void boolean(bool value);
  void integer(int64_t value);
  void natural(uint64_t value);
  void number(double value);
  void text(std::string_view utf8);

  [[nodiscard]] const std::string &written() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// With U+FFFD for each byte that is no part of a character.
std::string as_utf8(std::string_view bytes);

// From any encoding that JSON may have, with or without a byte-order mark.
std::string json_in_utf8(std::string_view bytes, std::string_view subject);

}  // namespace qk
