// Entry points that make, describe and take apart weights.

#include "lib/api/boundary.h"
#include "lib/api/handles.h"
#include "lib/api/requests.h"
#include "lib/api/tensors.h"
#include "lib/core/formats/code_type.h"
#include "lib/ops/gemm.h"
#include "lib/ops/operands.h"
#include "lib/ops/weights/description.h"

using qk::api::checked;
using qk::api::guarded;
using qk::api::non_null;
using qk::api::read_pack_request;
using qk::api::read_placement;
using qk::api::read_struct;

namespace {

std::optional<qk::FormatId> read_code_type(qk_code_type type, int bits) {
  return type == QK_CODES_INTEGER ? std::nullopt : std::optional(qk::scalar_format(type, bits));
}

}  // namespace

qk::Placement qk::api::read_placement(void *block, int64_t size, uint64_t flags) {
  require_flags(flags, QK_BLOCK_EARLY_READS, "QK_BLOCK_*", "block_flags");
  qk::api::require_size(size, "block_size");
  require(block != nullptr || size == 0, "block is NULL, but block_size is ", size);
  return {block, size, (flags & QK_BLOCK_EARLY_READS) != 0};
}

qk::PackRequest qk::api::read_pack_request(const qk_pack_args &args) {
  qk::PackRequest request{args.layout,
                          {},
                          args.bits,
                          args.group_size,
                          read_placement(args.block, args.block_size, args.block_flags),
                          args.zero_rule,
                          args.codebook,
                          args.residual_scale};
  for (const qk_part &part :
       qk::api::read_structs(args.parts, args.part_count, qk::api::kMaxListLength, "parts")) {
    const std::string list_name = qk::concat("parts[", request.parts.size(), "].tensors");
    request.parts.push_back({qk::api::read_tensors(part.tensors, part.tensor_count, list_name),
                             {part.first_row, part.row_count},
                             {part.first_column, part.column_count}});
  }
  request.format = read_code_type(args.code_type, args.bits);
  request.group_rows = args.group_rows;
  request.gated = qk::is_gated(args.flags);
  request.ggml_type = args.ggml_type;
  if (args.format != nullptr) {
    request.declared = read_struct(args.format, "format");
  }
  return request;
}

namespace {

qk::QuantizeRequest read_quantize_request(const qk_quantize_args *given) {
  const qk_quantize_args args = read_struct(given, "args");
  return {.weight = qk::api::read_tensor(args.weight, "weight"),
          .bits = args.bits,
          .group_size = args.group_size,
          .asymmetric = qk::boolean(args.asymmetric, "asymmetric"),
          .scale_type = qk::DType{args.scale_type},
          .placement = read_placement(args.block, args.block_size, args.block_flags),
          .codebook = args.codebook,
          .seed = args.seed,
          .format = read_code_type(args.code_type, args.bits),
          .gated = qk::is_gated(args.flags),
          .largest_weight = args.largest_weight};
}

// Runs one of the blocking operations that make weights.
template <typename Operation, typename Request>
void make_weights(Operation operation, const qk_context *context, const Request &request,
                  qk_stream stream, qk_weights **weights) {
  const auto &backend = checked(context, "context").backend;
  qk_weights *&result = non_null(weights, "weights");
  result = new qk_weights{operation(backend, *backend->start_job(stream), request)};
}

}  // namespace

qk_status qk_pack_weights(qk_context *context, const qk_pack_args *args, qk_stream stream,
                          qk_weights **weights) {
  return guarded(__func__, [&] {
    make_weights(qk::pack_weights, context, read_pack_request(read_struct(args, "args")), stream,
                 weights);
  });
}

qk_status qk_plan_pack(qk_context *context, const qk_pack_args *args, qk_stream stream,
                       qk_weights_format *format, int64_t *block_size) {
  return guarded(__func__, [&] {
    qk::Backend &backend = *checked(context, "context").backend;
    qk_pack_args ours = read_struct(args, "args");
    ours.block = nullptr;
    ours.block_size = 0;
    const qk::PackRequest request = read_pack_request(ours);
    const qk::BlockHeader header = qk::plan_packing(backend, *backend.start_job(stream), request);
    if (format != nullptr) {
      qk::api::write_struct(qk::describe_format(header), format, "format");
    }
    if (block_size != nullptr) {
      *block_size = qk::block_sections(backend, header.format).end;
    }
  });
}

qk_status qk_quantize_weights(qk_context *context, const qk_quantize_args *args, qk_stream stream,
                              qk_weights **weights) {
  return guarded(__func__, [&] {
    make_weights(qk::quantize_weights, context, read_quantize_request(args), stream, weights);
  });
}

qk_status qk_attach_weights(qk_context *context, const void *block, int64_t block_size,
                            uint64_t block_flags, qk_stream stream, qk_weights **weights) {
  return guarded(__func__, [&] {
    // Only packing writes a block.
    const qk::Placement placement =
        read_placement(const_cast<void *>(block), block_size, block_flags);
    make_weights(qk::attach_weights, context, placement, stream, weights);
  });
}

qk_status qk_attach_weights_as(qk_context *context, const qk_weights_format *format,
                               const void *block, int64_t block_size, uint64_t block_flags,
                               qk_stream stream, qk_weights **weights) {
  return guarded(__func__, [&] {
    const auto &backend = checked(context, "context").backend;
    qk_weights *&result = non_null(weights, "weights");
    result = new qk_weights{qk::attach_weights_as(
        backend, qk::described_header(*backend, read_struct(format, "format")),
        read_placement(const_cast<void *>(block), block_size, block_flags), stream)};
  });
}

qk_status qk_destroy_weights(qk_weights *weights) {
  return guarded(__func__, [&] { qk::api::destroy(weights, "weights"); });
}

qk_status qk_get_block(const qk_weights *weights, const void **block, int64_t *block_size) {
  return guarded(__func__, [&] {
    const qk::Weights &ours = checked(weights, "weights").weights;
    if (block != nullptr) {
      *block = ours.block();
    }
    if (block_size != nullptr) {
      *block_size = ours.sections().end;
    }
  });
}

qk_status qk_get_weights_format(const qk_weights *weights, qk_weights_format *format) {
  return guarded(__func__, [&] {
    const qk::BlockHeader &header = checked(weights, "weights").weights.header();
    qk::api::write_struct(qk::describe_format(header), format, "format");
  });
}

qk_status qk_unpack_weights(const qk_weights *weights, const qk_tensor *tensors,
                            int32_t tensor_count, qk_stream stream) {
  return guarded(__func__, [&] {
    const qk::Weights &ours = checked(weights, "weights").weights;
    const qk::TensorSet wanted = qk::api::read_tensors(tensors, tensor_count, "tensors");
    qk::unpack_weights(ours, *ours.backend().start_job(stream), wanted);
  });
}

qk_status qk_dequantize(const qk_weights *weights, const qk_tensor *out, qk_stream stream) {
  return guarded(__func__, [&] {
    const qk::Weights &ours = checked(weights, "weights").weights;
    qk::dequantize(ours, qk::api::read_tensor(out, "out"), stream);
  });
}

qk_status qk_gather_rows(const qk_weights *weights, const qk_gather_args *args, qk_stream stream) {
  return guarded(__func__, [&] {
    const qk::Weights &ours = checked(weights, "weights").weights;
    qk::gather_rows(ours, read_struct(args, "args"), stream);
  });
}

qk_status qk_query_sizes(const qk_context *context, const qk_weights_format *format, int64_t max_m,
                         qk_sizes *sizes) {
  return guarded(__func__, [&] {
    const qk::Backend &backend = *checked(context, "context").backend;
    const qk::WeightFormat largest = qk::largest_format(read_struct(format, "format"));
    qk::require_batch(max_m, "max_m");
    qk::api::write_struct({.struct_size = 0,
                           .alignment = qk::kAllocationAlignment,
                           .block_size = qk::block_sections(backend, largest).end,
                           .workspace_size = qk::max_workspace_bytes(backend, largest, max_m)},
                          sizes, "sizes");
  });
}
