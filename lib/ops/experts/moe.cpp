// The checks of a call of qk_moe.

#include "lib/core/error.h"
#include "lib/ops/experts/experts.h"
#include "lib/ops/gemm.h"
#include "lib/ops/operands.h"

namespace qk {
namespace {

constexpr int64_t kMaxMapLength = int64_t{1} << 20;

void require_top_k(int top_k) {
  require(top_k >= 1 && top_k <= kMaxTopK, "top_k is ", top_k, ", but must be from 1 to ",
          kMaxTopK);
}

Routing describe_routing(const PackedExperts &experts, const qk_moe_args &args) {
  const bool maps = args.expert_map != nullptr;
  require(args.map_length >= (maps ? 1 : 0) && args.map_length <= kMaxMapLength, "map_length is ",
          args.map_length, ", but must be from 1 to ", kMaxMapLength, ", or 0 with no expert_map");
  return {.ids = {args.ids, integer_type(args.id_type, "id_type")},
          .map = args.expert_map,
          .id_count = args.map_length != 0 ? static_cast<int32_t>(args.map_length) : experts.count,
          .experts = experts.count};
}

MoeCall describe_call(const PackedExperts &experts, const qk_moe_args &args) {
  require_batch(args.tokens, "tokens");
  require_top_k(args.top_k);
  require_flags(args.flags, QK_MOE_UNSUMMED, "QK_MOE_*");
  const int summed = (args.flags & QK_MOE_UNSUMMED) != 0 ? 1 : args.top_k;
  const int64_t choices = args.tokens * args.top_k;
  const int64_t hidden = experts.hidden();
  const DType x_type = float_type_or(args.x_type, DType::kNone, "x_type");
  const DType y_type = float_type_or(args.y_type, x_type, "y_type");
  const DType weight_type = float_type_or(args.weight_type, DType::kFloat32, "weight_type");
  require_workspace(args.workspace, args.workspace_size);
  return {.x = operand("x", args.x, x_type, args.tokens, hidden, args.x_stride),
          .routing = describe_routing(experts, args),
          .top_k = args.top_k,
          .weights = operand("weights", args.weights, weight_type, choices, 1, 0),
          .y = operand("y", args.y, y_type, choices / summed, hidden, args.y_stride),
          .addend =
              operand("addend", args.addend, y_type, choices / summed, hidden, args.addend_stride),
          .summed = summed,
          .fault = args.fault,
          .workspace = args.workspace,
          .workspace_bytes = args.workspace_size,
          .x_precision = read_x_precision(args.x_precision)};
}

void require_usable_memory(const Experts &experts, const MoeCall &call, int64_t map_length,
                           qk_stream stream) {
  const Routing &routing = call.routing;
  require(call.x.data != nullptr, "x is NULL");
  require(routing.ids.data != nullptr, "ids is NULL");
  require(call.y.data != nullptr, "y is NULL");
  require(routing.map != nullptr || map_length == 0, "expert_map is NULL, but map_length is ",
          map_length);
  const Buffer written[] = {{"y", call.y},
                            {"workspace", byte_range(call.workspace, call.workspace_bytes)},
                            fault_buffer(call.fault)};
  const Buffer read[] = {
      {"x", call.x},
      {"ids", operand("ids", routing.ids.data, routing.ids.type, 1, call.choices(), 0)},
      {"weights", operand("weights", call.weights.data, call.weights.type, 1, call.choices(), 0)},
      addend_buffer(call.addend, call.y),
      {"expert_map", operand("expert_map", routing.map, DType::kInt32, 1, routing.id_count, 0)}};
  require_apart(written,
                {"the experts' block", byte_range(experts.block(), experts.sections().end)});
  require_usable_buffers(experts.backend(), written, read, stream);
}

}  // namespace

void moe(const Experts &experts, const qk_moe_args &args, qk_stream stream) {
  const MoeCall call = describe_call(experts.packed(), args);
  if (args.tokens == 0) {
    return;
  }
  require_usable_memory(experts, call, args.map_length, stream);
  experts.note_use(stream);
  experts.backend().mixtures().run(experts.packed(), call, stream);
}

GemmSummary summarize_moe(const Experts &experts, const qk_moe_args &args) {
  const MoeCall call = describe_call(experts.packed(), args);
  return args.tokens == 0 ? GemmSummary{"none"}
                          : experts.backend().mixtures().summarize(experts.packed(), call);
}

int64_t max_moe_workspace_bytes(const Backend &backend, const ExpertsHeader &header,
                                int64_t max_tokens, int top_k) {
  require_batch(max_tokens, "max_tokens");
  require_top_k(top_k);
  return max_tokens == 0 ? 0
                         : backend.mixtures().max_workspace_bytes(
                               header.up.format, header.down.format, max_tokens, top_k);
}

}  // namespace qk
