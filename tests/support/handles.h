// Owners for the handles of the C interface. A call that fails throws, so these work on any thread.
#pragma once

#include <qkernels.h>

#include <memory>
#include <stdexcept>
#include <string>

namespace qk::test {

inline void ok(qk_status status) {
  if (status != QK_OK) {
    throw std::runtime_error(std::string(qk_status_string(status)) + ": " + qk_last_error());
  }
}

// A struct of the C interface with every default.
template <typename Struct>
Struct sized() {
  Struct value{};
  value.struct_size = sizeof value;
  return value;
}

struct Destroy {
  void operator()(qk_context *context) const { qk_destroy(context); }
  void operator()(qk_weights *weights) const { qk_destroy_weights(weights); }
  void operator()(qk_experts *experts) const { qk_destroy_experts(experts); }
  void operator()(qk_embedding_table *table) const { qk_destroy_embedding(table); }
  void operator()(qk_checkpoint *checkpoint) const { qk_close_checkpoint(checkpoint); }
};

struct DestroyIn {
  qk_context *context = nullptr;
  void operator()(uint8_t *memory) const { qk_free(context, memory); }
  void operator()(qk_stream stream) const { qk_destroy_stream(context, stream); }
};

using OwnedContext = std::unique_ptr<qk_context, Destroy>;
using OwnedWeights = std::unique_ptr<qk_weights, Destroy>;
using OwnedExperts = std::unique_ptr<qk_experts, Destroy>;
using OwnedTable = std::unique_ptr<qk_embedding_table, Destroy>;
using OwnedCheckpoint = std::unique_ptr<qk_checkpoint, Destroy>;
using OwnedStream = std::unique_ptr<CUstream_st, DestroyIn>;
using OwnedMemory = std::unique_ptr<uint8_t, DestroyIn>;

inline OwnedContext create_context(qk_device_type type, uint64_t flags = 0) {
  auto options = sized<qk_context_options>();
  options.device_type = type;
  options.flags = flags;
  qk_context *context = nullptr;
  ok(qk_create(&options, &context));
  return OwnedContext(context);
}

inline OwnedStream create_stream(qk_context *context) {
  qk_stream stream = nullptr;
  ok(qk_create_stream(context, &stream));
  return {stream, DestroyIn{context}};
}

inline OwnedMemory allocate(qk_context *context, int64_t size) {
  void *memory = nullptr;
  ok(qk_allocate(context, size, &memory));
  return {static_cast<uint8_t *>(memory), DestroyIn{context}};
}

// On the default stream; complete when it returns.
inline void copy(qk_context *context, void *destination, const void *source, int64_t size) {
  ok(qk_copy(context, destination, source, size, nullptr));
  ok(qk_synchronize(context, nullptr));
}

inline qk_context_info info_of(const qk_context *context) {
  auto info = sized<qk_context_info>();
  ok(qk_get_context_info(context, &info));
  return info;
}

inline qk_weights_format format_of(const qk_weights *weights) {
  auto format = sized<qk_weights_format>();
  ok(qk_get_weights_format(weights, &format));
  return format;
}

inline qk_sizes sizes_for(const qk_context *context, const qk_weights_format &format,
                          int64_t max_m) {
  auto sizes = sized<qk_sizes>();
  ok(qk_query_sizes(context, &format, max_m, &sizes));
  return sizes;
}

struct Block {
  const void *data = nullptr;
  int64_t size = 0;
};

inline Block block_of(const qk_weights *weights) {
  Block block;
  ok(qk_get_block(weights, &block.data, &block.size));
  return block;
}

inline qk_gemm_plan plan_of(const qk_weights *weights, const qk_gemm_args &args) {
  auto plan = sized<qk_gemm_plan>();
  ok(qk_plan_gemm(weights, &args, &plan));
  return plan;
}

}  // namespace qk::test
