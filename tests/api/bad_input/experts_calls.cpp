#include <cmath>

#include "tests/api/bad_input/calls.h"

namespace qk::test {
namespace {

void give_workspace(Arguments &a, const void *memory, int64_t size = 256) {
  a.moe.workspace = past(memory, 0);
  a.moe.workspace_size = size;
}

void give_map(Arguments &a, const void *memory, int64_t length = 1) {
  a.moe.expert_map = static_cast<const int32_t *>(memory);
  a.moe.map_length = length;
}

std::vector<BadInput> bad_settings(Passed<qk_experts_args> Arguments::*args) {
  std::vector<BadInput> inputs;
  const auto add = [&](const char *words, void (*change)(qk_experts_args &)) {
    inputs.push_back({words, [=](Arguments &a) { change(a.*args); }, {words}});
  };
  add("count is -1", [](qk_experts_args &e) { e.count = -1; });
  add("count is 1025", [](qk_experts_args &e) { e.count = 1025; });
  add("no activation", [](qk_experts_args &e) { e.activation = 0; });
  add("activation is 99", [](qk_experts_args &e) { e.activation = kUnknown; });
  add("alpha is 2", [](qk_experts_args &e) { e.alpha = 2; });
  add("limit is nan", [](qk_experts_args &e) { e.limit = NAN; });
  add("QK_EXPERTS_*", [](qk_experts_args &e) { e.flags = 64; });
  return inputs;
}

std::vector<BadInput> bad_declarations() {
  return bad_settings(&Arguments::declared) +
         std::vector{QK_BAD(a.declared.up_format = nullptr, "up_format is NULL"),
                     QK_BAD(a.declared.down_format = nullptr, "down_format is NULL"),
                     QK_BAD(a.down_format.k = 256, "down is [256, 256]", "must be [256, 32]"),
                     QK_BAD(a.down_format.flags = QK_WEIGHTS_GATED, "down is gated"),
                     QK_BAD(a.down_format.n = a.up_format.k = two_to(21), "2097152", "1048576"),
                     {"a codebook",
                      [](Arguments &a) { a.declared.down_format = &a.layer_format; },
                      {"codebook"},
                      QK_UNSUPPORTED}};
}

std::vector<BadInput> bad_tensors() {
  return {QK_BAD(a.expert.flags = 2, "QK_EXPERT_*"),
          QK_BAD(a.expert.up = nullptr, "up is NULL"),
          QK_BAD(a.expert.down = nullptr, "down is NULL"),
          QK_BAD(a.expert.up = &a.pack, "up has a block or a format"),
          QK_BAD(a.expert.down = a.expert.up, "down"),
          QK_BAD(a.expert_up.layout = kUnknown, "in expert 0, up: layout is 99"),
          QK_BAD((a.expert_up.flags = 0, a.expert.flags = QK_EXPERT_INTERLEAVED), "not gated")};
}

// Planning reads neither codes nor biases.
std::vector<BadInput> bad_values() {
  return {QK_BAD(a.expert.down_bias = a.expert.up_bias, "in expert 0", "'down_bias'", "[H]"),
          QK_BAD(a.expert.gate_bias = &a.weight, "'gate_bias'", "[I]")};
}

std::vector<BadInput> bad_blocks(Passed<qk_experts_args> Arguments::*args) {
  return {{"no result", [](Arguments &a) { a.new_experts = nullptr; }, {"experts is NULL"}},
          {"no block", [=](Arguments &a) { (a.*args).block = nullptr; }, {"block is NULL"}},
          {"small", [=](Arguments &a) { (a.*args).block_size = 1024; }, {"block_size is 1024"}},
          {"flags", [=](Arguments &a) { (a.*args).block_flags = 2; }, {"block_flags is 2"}},
          {"misaligned",
           [=](Arguments &a) { (a.*args).block = past((a.*args).block, 16); },
           {"block is at", "aligned"}}};
}

void describe_only_block(Arguments &a, const DeviceBuffer &block) {
  static_cast<qk_experts_args &>(a.declared) = sized<qk_experts_args>();
  a.declared.block = block.data();
  a.declared.block_size = block.size();
}

// What a call and its plan refuse.
std::vector<BadInput> bad_descriptions() {
  return {QK_BAD(a.moe.tokens = -1, "tokens is -1"),
          QK_BAD(a.moe.tokens = two_to(31), "tokens is 2147483648"),
          QK_BAD(a.moe.top_k = 0, "top_k is 0"),
          QK_BAD(a.moe.top_k = 33, "top_k is 33", "32"),
          QK_BAD(a.moe.x_type = 0, "x_type is 0"),
          QK_BAD(a.moe.y_type = QK_INT8, "y_type is int8"),
          QK_BAD(a.moe.weight_type = kUnknown, "weight_type is 99"),
          QK_BAD(a.moe.id_type = QK_UINT8, "id_type is uint8"),
          QK_BAD(a.moe.flags = kUnknownFlag, "QK_MOE_*"),
          QK_BAD(a.moe.x_stride = 255, "x_stride is 255", "256"),
          QK_BAD(a.moe.y_stride = INT64_MAX, "y_stride", "too large"),
          QK_BAD(a.moe.addend_stride = -1, "addend_stride is -1"),
          QK_BAD(a.moe.x = past(a.moe.x, 1), "x is at", "aligned"),
          QK_BAD(a.moe.weights = past(a.moe.weights, 2), "weights is at", "aligned"),
          QK_BAD(a.moe.map_length = -1, "map_length is -1"),
          QK_BAD(give_map(a, a.moe.ids, 0), "map_length is 0"),
          QK_BAD(give_map(a, a.moe.ids, two_to(21)), "map_length is 2097152"),
          QK_BAD(a.moe.workspace_size = 256, "workspace_size is 256", "NULL")};
}

Call moe_call() {
  return {QK_CALL(qk_moe, a.experts, a.moe.get(), nullptr), .handle = "qk_experts",
          .structs = {QK_STRUCT(qk_moe_args, "args", kRead, a.moe)},
          .device_pointers = {QK_DEVICE("x", a.moe.x),
                              QK_DEVICE("ids", a.moe.ids),
                              QK_DEVICE("weights", a.moe.weights),
                              QK_DEVICE("y", a.moe.y),
                              QK_DEVICE("addend", a.moe.addend),
                              QK_DEVICE("fault", a.moe.fault),
                              {"expert_map", [](Arguments &a, void *at) { give_map(a, at); }},
                              {"workspace", [](Arguments &a, void *at) { give_workspace(a, at); }}},
          .bad_inputs =
              bad_descriptions() +
              std::vector{QK_BAD(a.moe.x = nullptr, "x is NULL"),
                          QK_BAD(a.moe.ids = nullptr, "ids is NULL"),
                          QK_BAD(a.moe.y = nullptr, "y is NULL"),
                          QK_BAD(a.moe.map_length = 4, "expert_map is NULL"),
                          QK_BAD(a.moe.ids = past(a.moe.ids, 4), "ids is at", "aligned"),
                          QK_BAD(give_map(a, past(a.moe.ids, 2)), "expert_map is at", "aligned"),
                          QK_BAD(a.moe.y = past(a.moe.x, 0), "y overlaps x"),
                          QK_BAD(a.moe.ids = a.moe.y, "y overlaps ids"),
                          QK_BAD(a.moe.weights = a.moe.y, "y overlaps weights"),
                          QK_BAD(a.moe.addend = past(a.moe.y, 2), "y overlaps addend"),
                          QK_BAD(a.moe.y = past(info_of(a.experts).block, 0), "experts' block"),
                          QK_BAD(give_workspace(a, a.moe.x), "workspace overlaps x"),
                          QK_BAD(give_workspace(a, a.scene.workspace.data()),
                                 "workspace_size is 256", "qk_plan_moe")}};
}

}  // namespace

std::vector<Call> experts_calls() {
  const StructArgument listed = QK_STRUCT(qk_experts_args, "args", kRead, a.listed);
  const StructArgument declared = QK_STRUCT(qk_experts_args, "args", kRead, a.declared);
  const StructArgument up_format = QK_STRUCT(qk_weights_format, "up_format", kNested, a.up_format);
  return {
      {QK_CALL(qk_pack_experts, a.context, a.listed.get(), nullptr, a.new_experts),
       .handle = "qk_context",
       .structs = {listed, QK_STRUCT(qk_expert, "experts", kNested, a.expert),
                   QK_STRUCT(qk_pack_args, "up", kNested, a.expert_up)},
       .device_pointers = {QK_DEVICE("block", a.listed.block)},
       .bad_inputs = bad_settings(&Arguments::listed) + bad_tensors() + bad_values() +
                     bad_blocks(&Arguments::listed) +
                     std::vector{QK_BAD(a.expert_up.bits = 2, "up: codes[", "at most 3"),
                                 QK_BAD(a.listed.experts = nullptr, "up_format is NULL")}},
      {QK_CALL(qk_plan_experts, a.context, a.listed.get(), nullptr, a.told_format.get(),
               a.told_down_format.get()),
       .handle = "qk_context",
       .structs = {listed, QK_STRUCT(qk_weights_format, "up_format", kFilled, a.told_format),
                   QK_STRUCT(qk_weights_format, "down_format", kFilled, a.told_down_format)},
       .bad_inputs = bad_settings(&Arguments::listed) + bad_tensors()},
      {QK_CALL(qk_pack_expert, a.experts, a.expert_index, a.expert.get(), nullptr),
       .handle = "qk_experts", .structs = {QK_STRUCT(qk_expert, "expert", kRead, a.expert)},
       .bad_inputs = bad_tensors() + bad_values() +
                     std::vector{QK_BAD(a.expert_index = -1, "index is -1"),
                                 QK_BAD(a.expert_index = 10, "index is 10", "9"),
                                 QK_BAD(a.expert_up.bits = 8, "format->bits is 4", "8")}},
      {QK_CALL(qk_attach_experts, a.context, a.declared.get(), nullptr, a.new_experts),
       .handle = "qk_context", .structs = {declared, up_format},
       .device_pointers = {QK_DEVICE("block", a.declared.block)},
       .bad_inputs = bad_declarations() + bad_blocks(&Arguments::declared) +
                     std::vector{QK_BAD(a.declared.experts = &a.expert, "attaching packs nothing"),
                                 QK_BAD(describe_only_block(a, a.scene.block_copy),
                                        "header of packed experts")}},
      {QK_CALL(qk_destroy_experts, static_cast<qk_experts *>(a.to_destroy)), .handle = "qk_experts",
       .takes_null_handle = true},
      {QK_CALL(qk_get_experts_info, a.experts, a.experts_info.get()), .handle = "qk_experts",
       .structs = {QK_STRUCT(qk_experts_info, "info", kFilled, a.experts_info)}},
      {QK_CALL(qk_get_expert_weights, a.experts, a.expert_index, a.projection, a.new_weights),
       .handle = "qk_experts",
       .bad_inputs = {QK_BAD(a.expert_index = 10, "index is 10"),
                      QK_BAD(a.projection = 0, "projection is 0"),
                      QK_BAD(a.new_weights = nullptr, "weights is NULL")}},
      {QK_CALL(qk_query_experts_sizes, a.context, a.declared.get(), a.max_m, a.moe.top_k,
               a.sizes.get()),
       .handle = "qk_context",
       .structs = {declared, up_format, QK_STRUCT(qk_sizes, "sizes", kFilled, a.sizes)},
       .bad_inputs = bad_declarations() + std::vector{QK_BAD(a.max_m = -1, "max_tokens is -1"),
                                                      QK_BAD(a.moe.top_k = 33, "top_k is 33")}},
      moe_call(),
      {QK_CALL(qk_plan_moe, a.experts, a.moe.get(), a.plan.get()), .handle = "qk_experts",
       .structs = {QK_STRUCT(qk_moe_args, "args", kRead, a.moe),
                   QK_STRUCT(qk_gemm_plan, "plan", kFilled, a.plan)},
       .bad_inputs = bad_descriptions()}};
}

}  // namespace qk::test
