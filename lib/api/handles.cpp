#include "lib/api/handles.h"

#include <cstring>

#include "lib/core/error.h"

namespace qk::api {
namespace {

// As bytes, since the memory may be of any type and at any address.
Kind kind_of(const void *handle) {
  Kind kind{};
  std::memcpy(&kind, handle, sizeof kind);
  return kind;
}

const char *name_of(Kind kind) {
  switch (kind) {
    case Kind::kContext:
      return "a qk_context";
    case Kind::kWeights:
      return "a qk_weights";
    case Kind::kTable:
      return "a qk_embedding_table";
    case Kind::kCheckpoint:
      return "a qk_checkpoint";
    case Kind::kExperts:
      return "a qk_experts";
  }
  return "no handle of this library";
}

}  // namespace

bool has_kind(const void *handle, Kind kind) {
  return handle != nullptr && kind_of(handle) == kind;
}

void refuse_handle(const void *handle, Kind expected, std::string_view name) {
  fail(QK_INVALID_ARGUMENT, name, " is ", handle == nullptr ? "NULL" : name_of(kind_of(handle)),
       ", but must be ", name_of(expected));
}

}  // namespace qk::api
