// What the opaque handles of qkernels.h hold.
#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include "lib/core/backend.h"
#include "lib/ops/embedding/table.h"
#include "lib/ops/experts/experts.h"
#include "lib/ops/weights/weights.h"

namespace qk::api {

// Every handle begins with its kind, since to most foreign callers all handles are one type. The
// values are arbitrary, and unlikely in other memory.
enum class Kind : uint64_t {
  kContext = 0x9d3c'71e5'b8a4'0c01,
  kWeights = 0x9d3c'71e5'b8a4'0c02,
  kTable = 0x9d3c'71e5'b8a4'0c03,
  kCheckpoint = 0x9d3c'71e5'b8a4'0c04,
  kExperts = 0x9d3c'71e5'b8a4'0c05,
};

template <Kind Value>
struct Tagged {
  static constexpr Kind kKind = Value;
  Kind kind = Value;
};

bool has_kind(const void *handle, Kind kind);
[[noreturn]] void refuse_handle(const void *handle, Kind expected, std::string_view name);

template <typename Handle>
Handle &checked(Handle *handle, std::string_view name) {
  if (!has_kind(handle, Handle::kKind)) {
    refuse_handle(handle, Handle::kKind, name);
  }
  return *handle;
}

// Null is allowed.
template <typename Handle>
void destroy(Handle *handle, std::string_view name) {
  if (handle != nullptr) {
    delete &checked(handle, name);
  }
}

}  // namespace qk::api

struct qk_context : qk::api::Tagged<qk::api::Kind::kContext> {
  explicit qk_context(std::shared_ptr<qk::Backend> device) : backend(std::move(device)) {}
  std::shared_ptr<qk::Backend> backend;
};

struct qk_weights : qk::api::Tagged<qk::api::Kind::kWeights> {
  explicit qk_weights(qk::Weights packed) : weights(std::move(packed)) {}
  qk::Weights weights;
};

struct qk_experts : qk::api::Tagged<qk::api::Kind::kExperts> {
  explicit qk_experts(qk::Experts packed) : experts(std::move(packed)) {}
  qk::Experts experts;
};

struct qk_embedding_table : qk::api::Tagged<qk::api::Kind::kTable> {
  explicit qk_embedding_table(qk::EmbeddingTable rows) : table(std::move(rows)) {}
  qk::EmbeddingTable table;
};
