#include "lib/text/json.h"

// A program that links our objects may have a RapidJSON of its own.
#define RAPIDJSON_NAMESPACE qk_rapidjson
#include <rapidjson/document.h>
#include <rapidjson/error/en.h>
#include <rapidjson/writer.h>

#include <algorithm>
#include <charconv>

#include "lib/core/error.h"
#include "lib/text/messages.h"

namespace qk {

namespace rapid = qk_rapidjson;

// RapidJSON's own allocator returns null when memory runs out, and the parser then crashes.
struct ThrowingAllocator {
  static constexpr bool kNeedFree = true;
  static void *Malloc(size_t size) { return ::operator new(size); }
  static void Free(void *memory) { ::operator delete(memory); }
  static void *Realloc(void *memory, size_t old_size, size_t size) {
    void *moved = Malloc(size);
    std::copy_n(static_cast<char *>(memory), std::min(old_size, size), static_cast<char *>(moved));
    Free(memory);
    return moved;
  }
};

// A stream of RapidJSON's.
struct StringOutput {
  using Ch = char;
  std::string text;
  void Put(char byte) { text += byte; }
  void Flush() {}
};

namespace {

using Document =
    rapid::GenericDocument<rapid::UTF8<>, rapid::MemoryPoolAllocator<ThrowingAllocator>,
                           ThrowingAllocator>;
using Value = Document::ValueType;

// A pool that makes its own allocator leaks it if its first allocation throws.
struct OwnedDocument {
  ThrowingAllocator allocator;
  Document::AllocatorType pool{size_t{64} << 10, &allocator};
  Document document{&pool};
};

// The iterative parser needs no stack, however deep the nesting.
constexpr unsigned kFlags = rapid::kParseIterativeFlag | rapid::kParseValidateEncodingFlag |
                            rapid::kParseNanAndInfFlag | rapid::kParseFullPrecisionFlag;

const Value &value_at(const void *value) { return *static_cast<const Value *>(value); }

std::string_view text_of(const Value &value) {
  return {value.GetString(), value.GetStringLength()};
}

[[noreturn]] void refuse(std::string_view subject, std::string_view before, const char *reason) {
  fail(QK_INVALID_ARGUMENT, subject, " is not valid JSON, at line ",
       std::ranges::count(before, '\n') + 1, ": ", reason);
}

}  // namespace

qk_setting_kind Json::kind() const {
  if (value_ == nullptr) {
    return QK_SETTING_NONE;
  }
  switch (value_at(value_).GetType()) {
    case rapid::kFalseType:
    case rapid::kTrueType:
      return QK_SETTING_BOOLEAN;
    case rapid::kNumberType:
      return value_at(value_).IsInt64() ? QK_SETTING_INTEGER : QK_SETTING_FLOAT;
    case rapid::kStringType:
      return QK_SETTING_TEXT;
    case rapid::kArrayType:
      return QK_SETTING_LIST;
    case rapid::kObjectType:
      return QK_SETTING_OBJECT;
    default:
      return QK_SETTING_NONE;
  }
}

int64_t Json::integer() const {
  switch (kind()) {
    case QK_SETTING_BOOLEAN:
      return value_at(value_).GetBool() ? 1 : 0;
    case QK_SETTING_INTEGER:
      return value_at(value_).GetInt64();
    case QK_SETTING_LIST:
      return value_at(value_).Size();
    default:
      return 0;
  }
}

double Json::number() const {
  return is(QK_SETTING_INTEGER) || is(QK_SETTING_FLOAT) ? value_at(value_).GetDouble() : 0;
}

std::string_view Json::text() const {
  return is(QK_SETTING_TEXT) ? text_of(value_at(value_)) : std::string_view();
}

std::vector<Json> Json::items() const {
  std::vector<Json> items;
  if (is(QK_SETTING_LIST)) {
    for (const Value &item : value_at(value_).GetArray()) {
      items.push_back(Json(&item));
    }
  }
  return items;
}

std::vector<std::pair<std::string_view, Json>> Json::members() const {
  std::vector<std::pair<std::string_view, Json>> members;
  if (is(QK_SETTING_OBJECT)) {
    for (const auto &member : value_at(value_).GetObject()) {
      members.emplace_back(text_of(member.name), Json(&member.value));
    }
  }
  return members;
}

Json Json::operator[](std::string_view key) const {
  Json found;
  if (is(QK_SETTING_OBJECT)) {
    for (const auto &member : value_at(value_).GetObject()) {
      found = text_of(member.name) == key ? Json(&member.value) : found;
    }
  } else if (is(QK_SETTING_LIST)) {
    rapid::SizeType index = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), index);
    if (error == std::errc() && end == key.data() + key.size() && index < integer()) {
      found = Json(&value_at(value_)[index]);
    }
  }
  return found;
}

Json Json::at(std::string_view pointer) const {
  Json value = *this;
  while (!pointer.empty()) {
    pointer.remove_prefix(pointer.starts_with('/') ? 1 : 0);
    std::string key;
    while (!pointer.empty() && !pointer.starts_with('/')) {
      const bool is_escape = pointer.starts_with("~0") || pointer.starts_with("~1");
      key += pointer.starts_with("~1") ? '/' : pointer.front();
      pointer.remove_prefix(is_escape ? 2 : 1);
    }
    value = value[key];
  }
  return value;
}

bool Json::is_true() const {
  return is(QK_SETTING_OBJECT) ? !value_at(value_).ObjectEmpty()
                               : integer() != 0 || number() != 0 || !text().empty();
}

std::string Json::quoted() const {
  switch (kind()) {
    case QK_SETTING_BOOLEAN:
      return is_true() ? "true" : "false";
    case QK_SETTING_INTEGER:
      return std::to_string(integer());
    case QK_SETTING_FLOAT:
      return concat(std::showpoint, number());
    case QK_SETTING_TEXT:
      return concat('"', excerpt(text()), '"');
    case QK_SETTING_LIST:
      return "a list";
    case QK_SETTING_OBJECT:
      return "an object";
    default:
      return "null";
  }
}

JsonDocument::JsonDocument(std::string_view text, std::string_view subject) {
  const auto owner = std::make_shared<OwnedDocument>();
  Document *const document = &owner->document;
  rapid::MemoryStream stream(text.data(), text.size());
  document->ParseStream<kFlags, rapid::UTF8<>>(stream);
  if (document->HasParseError()) {
    refuse(subject, text.substr(0, document->GetErrorOffset()),
           rapid::GetParseError_En(document->GetParseError()));
  }
  if (stream.Tell() != text.size()) {
    refuse(subject, text.substr(0, stream.Tell()), "It holds a NUL.");
  }
  require(document->IsObject(), subject, " must hold a JSON object");
  root_ = {owner, static_cast<const Value *>(document)};
}

struct JsonWriter::State {
  StringOutput output;
  rapid::Writer<StringOutput, rapid::UTF8<>, rapid::UTF8<>, ThrowingAllocator,
                rapid::kWriteNanAndInfFlag>
      writer{output};
};

JsonWriter::JsonWriter() : state_(std::make_unique<State>()) {}
JsonWriter::~JsonWriter() = default;

void JsonWriter::start_object() { state_->writer.StartObject(); }
void JsonWriter::end_object() { state_->writer.EndObject(); }
void JsonWriter::start_list() { state_->writer.StartArray(); }
void JsonWriter::end_list() { state_->writer.EndArray(); }
void JsonWriter::boolean(bool value) { state_->writer.Bool(value); }
void JsonWriter::integer(int64_t value) { state_->writer.Int64(value); }
void JsonWriter::natural(uint64_t value) { state_->writer.Uint64(value); }
void JsonWriter::number(double value) { state_->writer.Double(value); }
void JsonWriter::text(std::string_view utf8) {
  state_->writer.String(utf8.data(), static_cast<rapid::SizeType>(utf8.size()));
}
const std::string &JsonWriter::written() const { return state_->output.text; }

std::string as_utf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    rapid::MemoryStream stream(bytes.data(), bytes.size());
    unsigned character = 0;
    const bool is_valid = rapid::UTF8<>::Decode(stream, &character);
    text += is_valid ? bytes.substr(0, stream.Tell()) : "\uFFFD";
    bytes.remove_prefix(is_valid ? stream.Tell() : 1);
  }
  return text;
}

std::string json_in_utf8(std::string_view bytes, std::string_view subject) {
  StringOutput output;
  const char *first = bytes.data();
  if (first == nullptr) {  // as for an empty file
    return {};
  }
  rapid::MemoryStream stream(first, bytes.size());
  rapid::AutoUTFInputStream<unsigned, rapid::MemoryStream> input(stream);
  while (input.Peek() != 0) {
    if (!rapid::Transcoder<rapid::AutoUTF<unsigned>, rapid::UTF8<>>::Transcode(input, output)) {
      refuse(subject, output.text, "Its encoding is not UTF-8, UTF-16 or UTF-32.");
    }
  }
  if (stream.Tell() != bytes.size()) {
    refuse(subject, output.text, "It holds a NUL.");
  }
  return output.text;
}

}  // namespace qk
