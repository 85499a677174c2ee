// Entry points for mixtures of experts.

#include "lib/ops/experts/experts.h"

#include "lib/api/boundary.h"
#include "lib/api/handles.h"
#include "lib/api/requests.h"
#include "lib/api/tensors.h"
#include "lib/ops/operands.h"
#include "lib/ops/weights/description.h"

using qk::require;
using qk::api::checked;
using qk::api::guarded;
using qk::api::non_null;
using qk::api::read_struct;
using qk::api::write_struct;

namespace {

qk::PackRequest read_matrix(const qk_pack_args *given, const char *name) {
  const qk_pack_args args = read_struct(given, name);
  require(args.block == nullptr && args.block_flags == 0 && args.format == nullptr, name,
          " has a block or a format, but an expert has those of its layer");
  return qk::api::read_pack_request(args);
}

std::optional<qk::Tensor> read_bias(const qk_tensor *given, const char *name) {
  return given == nullptr ? std::nullopt : std::optional(qk::api::read_tensor(given, name));
}

qk::ExpertRequest read_expert(const qk_expert &given) {
  qk::require_flags(given.flags, QK_EXPERT_INTERLEAVED, "QK_EXPERT_*");
  qk::ExpertRequest expert{read_matrix(given.up, "up"), read_matrix(given.down, "down"),
                           read_bias(given.gate_bias, "gate_bias"),
                           read_bias(given.up_bias, "up_bias"),
                           read_bias(given.down_bias, "down_bias")};
  expert.up.interleaved = given.flags != 0;
  require(expert.up.gated || !expert.up.interleaved,
          "flags has QK_EXPERT_INTERLEAVED, but up is not gated");
  return expert;
}

// Everything but the experts and the block.
qk::ExpertsRequest read_declaration(const qk_experts_args &args) {
  qk::ExpertsRequest request{.settings = {.count = args.count,
                                          .flags = args.flags,
                                          .activation = qk::ActivationKind{args.activation},
                                          .alpha = args.alpha,
                                          .limit = args.limit}};
  if (args.up_format != nullptr) {
    request.up_format = read_struct(args.up_format, "up_format");
  }
  if (args.down_format != nullptr) {
    request.down_format = read_struct(args.down_format, "down_format");
  }
  return request;
}

// Everything but the block.
qk::ExpertsRequest read_request(const qk_experts_args &args) {
  qk::ExpertsRequest request = read_declaration(args);
  if (args.experts != nullptr) {
    qk::require_expert_count(args.count);
    for (const qk_expert &expert :
         qk::api::read_structs(args.experts, args.count, qk::kMaxExperts, "experts")) {
      try {
        request.experts.push_back(read_expert(expert));
      } catch (const qk::Error &error) {
        qk::fail(error.status(), "in expert ", request.experts.size(), ", ", error.what());
      }
    }
  }
  return request;
}

qk::ExpertsRequest read_placed_request(const qk_experts_args &args) {
  qk::ExpertsRequest request = read_request(args);
  request.placement = qk::api::read_placement(args.block, args.block_size, args.block_flags);
  return request;
}

}  // namespace

qk_status qk_pack_experts(qk_context *context, const qk_experts_args *args, qk_stream stream,
                          qk_experts **experts) {
  return guarded(__func__, [&] {
    const auto &backend = checked(context, "context").backend;
    qk_experts *&result = non_null(experts, "experts");
    const qk::ExpertsRequest request = read_placed_request(read_struct(args, "args"));
    result = new qk_experts{qk::pack_experts(backend, *backend->start_job(stream), request)};
  });
}

qk_status qk_plan_experts(qk_context *context, const qk_experts_args *args, qk_stream stream,
                          qk_weights_format *up_format, qk_weights_format *down_format) {
  return guarded(__func__, [&] {
    qk::Backend &backend = *checked(context, "context").backend;
    const qk::ExpertsRequest request = read_request(read_struct(args, "args"));
    qk::api::checked_struct_size(down_format, "down_format");  // before the other is written
    const qk::ExpertsHeader header = qk::plan_experts(backend, *backend.start_job(stream), request);
    write_struct(qk::describe_format(header.up), up_format, "up_format");
    write_struct(qk::describe_format(header.down), down_format, "down_format");
  });
}

qk_status qk_pack_expert(qk_experts *experts, int32_t index, const qk_expert *expert,
                         qk_stream stream) {
  return guarded(__func__, [&] {
    qk::Experts &ours = checked(experts, "experts").experts;
    const qk::ExpertRequest request = read_expert(read_struct(expert, "expert"));
    qk::pack_expert(ours, *ours.backend().start_job(stream), index, request);
  });
}

qk_status qk_attach_experts(qk_context *context, const qk_experts_args *args, qk_stream stream,
                            qk_experts **experts) {
  return guarded(__func__, [&] {
    const auto &backend = checked(context, "context").backend;
    qk_experts *&result = non_null(experts, "experts");
    const qk_experts_args ours = read_struct(args, "args");
    require(ours.experts == nullptr, "args->experts is not NULL, but attaching packs nothing");
    result = new qk_experts{qk::attach_experts(backend, read_placed_request(ours), stream)};
  });
}

qk_status qk_destroy_experts(qk_experts *experts) {
  return guarded(__func__, [&] { qk::api::destroy(experts, "experts"); });
}

qk_status qk_get_experts_info(const qk_experts *experts, qk_experts_info *info) {
  return guarded(__func__, [&] {
    const qk::Experts &ours = checked(experts, "experts").experts;
    const qk::ExpertsSettings &settings = ours.header().settings;
    write_struct({.struct_size = 0,
                  .count = settings.count,
                  .activation = static_cast<qk_activation>(settings.activation),
                  .flags = settings.flags,
                  .alpha = settings.alpha,
                  .limit = settings.limit,
                  .block = ours.block(),
                  .block_size = ours.sections().end,
                  .up_biases = static_cast<const float *>(ours.packed().up.biases.data),
                  .down_biases = static_cast<const float *>(ours.packed().down.biases.data),
                  .hidden_size = ours.header().down.format.n,
                  .width = ours.header().down.format.k},
                 info, "info");
  });
}

qk_status qk_get_expert_weights(const qk_experts *experts, int32_t index, qk_projection projection,
                                qk_weights **weights) {
  return guarded(__func__, [&] {
    const qk::Experts &ours = checked(experts, "experts").experts;
    qk_weights *&result = non_null(weights, "weights");
    result = new qk_weights{ours.weights_of(index, projection)};
  });
}

qk_status qk_query_experts_sizes(const qk_context *context, const qk_experts_args *args,
                                 int64_t max_tokens, int32_t top_k, qk_sizes *sizes) {
  return guarded(__func__, [&] {
    const qk::Backend &backend = *checked(context, "context").backend;
    const qk::ExpertsHeader header =
        qk::declared_header(backend, read_declaration(read_struct(args, "args")));
    write_struct(
        {.struct_size = 0,
         .alignment = qk::kAllocationAlignment,
         .block_size = qk::experts_sections(backend, header).end,
         .workspace_size = qk::max_moe_workspace_bytes(backend, header, max_tokens, top_k)},
        sizes, "sizes");
  });
}

qk_status qk_moe(const qk_experts *experts, const qk_moe_args *args, qk_stream stream) {
  return guarded(__func__, [&] {
    const qk::Experts &ours = checked(experts, "experts").experts;
    qk::moe(ours, read_struct(args, "args"), stream);
  });
}

qk_status qk_plan_moe(const qk_experts *experts, const qk_moe_args *args, qk_gemm_plan *plan) {
  return guarded(__func__, [&] {
    const qk::Experts &ours = checked(experts, "experts").experts;
    qk::api::write_plan(qk::summarize_moe(ours, read_struct(args, "args")), plan);
  });
}
