// The edge of the library: exceptions become statuses, and callers' structs become ours.
#pragma once

#include <qkernels.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <string_view>
#include <type_traits>
#include <vector>

#include "lib/core/error.h"

namespace qk::api {

// Records the exception being handled as this thread's last error, and returns its status.
qk_status report_exception(const char *call) noexcept;

template <typename Body>
qk_status guarded(const char *call, Body body) noexcept {
  try {
    body();
    return QK_OK;
  } catch (...) {
    return report_exception(call);
  }
}

template <typename Target>
Target &non_null(Target *pointer, std::string_view name) {
  require(pointer != nullptr, name, " is NULL");
  return *pointer;
}

// A count that was never set must be refused before its list is read.
inline constexpr int64_t kMaxListLength = 1 << 16;
void require_count(int64_t count, int64_t limit, std::string_view name);

// Of a buffer, in bytes.
void require_size(int64_t size, std::string_view name);

// The caller's struct_size, refused if no release could have had it.
size_t checked_struct_size(const void *given, std::string_view name);

// An older caller's struct is shorter, and gets defaults for the rest. A newer caller's is longer,
// and must leave at zero what this release would otherwise silently ignore.
template <typename Struct>
Struct read_struct(const Struct *given, std::string_view name) {
  const size_t size = checked_struct_size(given, name);
  const auto *bytes = reinterpret_cast<const unsigned char *>(given);
  for (size_t at = sizeof(Struct); at < size; ++at) {
    if (bytes[at] != 0) {
      fail(QK_UNSUPPORTED, name, " has a struct_size of ", size, " and sets byte ", at,
           ", but this release knows only the first ", sizeof(Struct), "; use a newer library");
    }
  }
  Struct ours{};
  std::memcpy(&ours, bytes, std::min(size, sizeof ours));
  return ours;
}

// The elements of the caller's array, which lie struct_size bytes apart.
template <typename Struct>
std::vector<Struct *> elements_of(Struct *given, int64_t count, std::string_view name) {
  using Byte = std::conditional_t<std::is_const_v<Struct>, const char, char>;
  const size_t stride = checked_struct_size(given, name);
  std::vector<Struct *> elements;
  for (int64_t i = 0; i < count; ++i) {
    auto *element = reinterpret_cast<Struct *>(reinterpret_cast<Byte *>(given) + i * stride);
    uint32_t size = 0;
    std::memcpy(&size, element, sizeof size);
    require(size == stride, name, "[", i, "] has a struct_size of ", size,
            ", but the first element has ", stride);
    elements.push_back(element);
  }
  return elements;
}

template <typename Struct>
std::vector<Struct> read_structs(const Struct *given, int64_t count, int64_t limit,
                                 std::string_view name) {
  require_count(count, limit, name);
  std::vector<Struct> elements;
  for (const Struct *element : elements_of(given, count, name)) {
    elements.push_back(read_struct(element, concat(name, "[", elements.size(), "]")));
  }
  return elements;
}

// Fills as much as the caller has room for, with zeros for what this release does not know.
template <typename Struct>
void write_struct(Struct ours, Struct *given, std::string_view name) {
  const size_t size = checked_struct_size(given, name);
  ours.struct_size = static_cast<uint32_t>(size);
  std::memset(static_cast<void *>(given), 0, size);
  std::memcpy(given, &ours, std::min(size, sizeof ours));
}

}  // namespace qk::api
