#include "tests/api/bad_input/calls.h"

namespace qk::test {
namespace {

// A shape that no machine has memory for: a call that allocated before it refused would run out.
void make_huge(qk_tensor &matrix, int64_t rows, int64_t columns) {
  matrix.shape[0] = rows;
  matrix.shape[1] = columns;
  matrix.strides[0] = matrix.strides[1] = 0;
}

void ask_for_a_layer(qk_quantize_args &args) {
  args.codebook = QK_CODEBOOK_E8P12;
  args.bits = 0;
  args.group_size = 0;
}

// What packing and quantizing have in common.
template <auto Args>
std::vector<BadInput> bad_targets() {
  return {QK_BAD(a.new_weights = nullptr, "weights is NULL"),
          QK_BAD((a.*Args).bits = 0, "bits is 0"),
          QK_BAD((a.*Args).bits = -4, "bits is -4"),
          QK_BAD((a.*Args).bits = 16, "bits is 16"),
          {"7 bits", [](Arguments &a) { (a.*Args).bits = 7; }, {"bits is 7"}, QK_UNSUPPORTED},
          QK_BAD((a.*Args).group_size = -2, "group_size is -2"),
          QK_BAD((a.*Args).codebook = kUnknown, "codebook is 99"),
          QK_BAD((a.*Args).code_type = kUnknown, "code_type is 99"),
          QK_BAD((a.*Args).code_type = QK_CODES_E4M3, "e4m3 has 8"),
          QK_BAD((a.*Args).block = nullptr, "block is NULL"),
          QK_BAD((a.*Args).block = past((a.*Args).block, 16), "block is at", "aligned"),
          QK_BAD((a.*Args).block_size = 256, "block_size is 256", "need"),
          QK_BAD((a.*Args).block_size = -1, "block_size is -1"),
          QK_BAD((a.*Args).block_size = INT64_MAX, "block_size is 9223372036854775807"),
          QK_BAD((a.*Args).flags = kUnknownFlag, "flags is", "QK_WEIGHTS_*"),
          QK_BAD((a.*Args).block_flags = kUnknownFlag, "block_flags is")};
}

// What packing has in common with planning it.
std::vector<BadInput> bad_sources() {
  return std::vector{
             QK_BAD(a.pack.layout = 0, "layout is 0"),
             QK_BAD(a.pack.layout = kUnknown, "layout is 99"),
             QK_BAD(a.pack.zero_rule = kUnknown, "zero_rule is 99"),
             QK_BAD(a.pack.residual_scale = 2, "residual_scale is 2"),
             QK_BAD(a.pack.ggml_type = QK_GGML_Q4_0, "ggml_type is 2"),
             QK_BAD(a.format.ggml_type = kUnknown, "ggml_type is 99"),
             QK_BAD(a.pack.group_rows = 2, "group_rows is 2"),
             QK_BAD(a.format.code_type = kUnknown, "code_type is 99"),
             QK_BAD(a.format.has_row_factors = 1, "has_row_factors is 1"),
             QK_BAD(a.pack.parts = nullptr, "parts is NULL"),
             QK_BAD(a.pack.part_count = 0, "parts has a count of 0"),
             QK_BAD(a.pack.part_count = -1, "parts has a count of -1"),
             QK_BAD(a.pack.part_count = 65537, "parts has a count of 65537", "65536"),
             QK_BAD(a.part.tensors = nullptr, "parts[0].tensors is NULL"),
             QK_BAD(a.part.tensor_count = -1, "tensors has a count of -1"),
             QK_BAD(a.part.tensor_count = 65, "tensors has a count of 65", "64"),
             QK_BAD(a.part.tensor_count = 1, "'scales' is missing"),
             QK_BAD(a.part.first_row = -1, "first_row is -1"),
             QK_BAD(a.part.first_column = INT64_MAX, "first_column is 9223372036854775807"),
             QK_BAD(a.part.column_count = -1, "column_count is -1"),
             QK_BAD((a.part.first_row = 1, a.part.row_count = INT64_MAX), "row_count is"),
             QK_BAD(a.sources[1].name = nullptr, "tensors[1].name is NULL"),
             QK_BAD(a.sources[1].name = "codes", "'codes'", "twice"),
             QK_BAD(a.sources[1].name = "scale", "'scale'"),
             QK_BAD(make_huge(a.sources[0], two_to(27) + 1, two_to(27)), "'codes'", "134217728"),
             QK_BAD(make_huge(a.sources[0], two_to(27), two_to(27) + 1), "'codes'", "134217728"),
             QK_BAD(a.pack.flags = QK_WEIGHTS_GATED, "format", "not gated, but these are"),
             QK_BAD(a.format.flags = QK_WEIGHTS_GATED, "format", "gated, but these are not"),
             QK_BAD((a.pack.flags = QK_WEIGHTS_GATED, a.part.row_count = 63), "n is 63", "gated"),
             QK_BAD(a.format.n = 65, "format->n is 65", "64"),
             QK_BAD(a.format.scale_type = QK_BFLOAT16, "format->scale_type is bfloat16",
                    "float16")} +
         bad_matrices("scales", [](Arguments &a) -> qk_tensor & { return a.sources[1]; });
}

Call pack_call() {
  return {
      QK_CALL(qk_pack_weights, a.context, a.pack.get(), nullptr, a.new_weights),
      .handle = "qk_context",
      .structs = {QK_STRUCT(qk_pack_args, "args", kRead, a.pack),
                  QK_STRUCT(qk_part, "parts", kNested, a.part),
                  QK_STRUCT(qk_weights_format, "format", kNested, a.format)},
      .device_pointers = {QK_DEVICE("block", a.pack.block)},
      .bad_inputs = bad_sources() + bad_targets<&Arguments::pack>() +
                    std::vector{QK_BAD(a.pack.bits = a.format.bits = 2, "codes[", "at most 3")}};
}

Call plan_pack_call() {
  return {QK_CALL(qk_plan_pack, a.context, a.pack.get(), nullptr, a.told_format.get(), a.new_size),
          .handle = "qk_context", .structs = {QK_STRUCT(qk_pack_args, "args", kRead, a.pack)},
          .bad_inputs = bad_sources() + std::vector{QK_BAD(a.told_format.struct_size = 20, "format",
                                                           "struct_size of 20")}};
}

Call quantize_call() {
  return {QK_CALL(qk_quantize_weights, a.context, a.quantize.get(), nullptr, a.new_weights),
          .handle = "qk_context",
          .structs = {QK_STRUCT(qk_quantize_args, "args", kRead, a.quantize),
                      QK_STRUCT(qk_tensor, "weight", kNested, a.weight)},
          .device_pointers = {QK_DEVICE("block", a.quantize.block)},
          .bad_inputs =
              std::vector{
                  QK_BAD(a.quantize.weight = nullptr, "weight is NULL"),
                  QK_BAD(a.quantize.group_size = 0, "group_size is 0"),
                  QK_BAD(a.quantize.asymmetric = 2, "asymmetric is 2"),
                  QK_BAD(a.quantize.scale_type = kUnknown, "scale_type is 99"),
                  QK_BAD(a.quantize.seed = 1, "seed is 1"),
                  QK_BAD(make_huge(a.weight, two_to(27) + 1, two_to(27)), "'weight'", "134217728"),
                  QK_BAD((ask_for_a_layer(a.quantize), make_huge(a.weight, two_to(23), two_to(22))),
                         "n is 8388608", "4194304")} +
              bad_targets<&Arguments::quantize>() +
              bad_matrices("weight", [](Arguments &a) -> qk_tensor & { return a.weight; })};
}

Call attach_call() {
  return {QK_CALL(qk_attach_weights, a.context, a.block, a.block_size, a.block_flags, nullptr,
                  a.new_weights),
          .handle = "qk_context", .device_pointers = {QK_DEVICE("block", a.block)},
          .bad_inputs = {QK_BAD(a.new_weights = nullptr, "weights is NULL"),
                         QK_BAD(a.block = nullptr, "block is NULL"),
                         QK_BAD((a.block = nullptr, a.block_size = 0), "block is NULL"),
                         QK_BAD(a.block = past(a.block, 16), "block is at", "aligned"),
                         QK_BAD(a.block = a.scene.block.data(), "header of packed weights"),
                         QK_BAD(a.block = a.scene.foreign_block.data(), "another build"),
                         QK_BAD(a.block = a.scene.damaged_block.data(), "damaged"),
                         QK_BAD(a.block_size = -1, "block_size is -1"),
                         QK_BAD(a.block_size = 8, "block_size is 8", "need"),
                         QK_BAD(a.block_size -= 1, "block_size is", "need"),
                         QK_BAD(a.block_size = INT64_MAX, "block_size is 9223372036854775807"),
                         QK_BAD(a.block_flags = kUnknownFlag, "block_flags is")}};
}

Call attach_as_call() {
  return {QK_CALL(qk_attach_weights_as, a.context, a.format.get(), a.block, a.block_size,
                  a.block_flags, nullptr, a.new_weights),
          .handle = "qk_context",
          .structs = {QK_STRUCT(qk_weights_format, "format", kRead, a.format)},
          .device_pointers = {QK_DEVICE("block", a.block)},
          .bad_inputs = {
              QK_BAD(a.new_weights = nullptr, "weights is NULL"),
              QK_BAD((a.block = nullptr, a.block_size = 0), "block is NULL"),
              QK_BAD(a.block = past(a.block, 16), "block is at", "aligned"),
              QK_BAD(a.block_size -= 1, "block_size is", "need"),
              QK_BAD(a.block_flags = kUnknownFlag, "block_flags is"),
              QK_BAD(a.format.n = 0, "n is 0"), QK_BAD(a.format.bits = 8, "block_size is", "need"),
              QK_BAD(a.format.flags = kUnknownFlag, "flags is", "QK_WEIGHTS_*"),
              QK_BAD((a.format.flags = QK_WEIGHTS_GATED, a.format.n = 63), "n is 63", "gated"),
              QK_BAD(a.format.zero_type = QK_FLOAT16, "zero_type is float16"),
              QK_BAD(a.format.group_size = 0, "arrangement is 0"),
              QK_BAD((a.format.group_size = 0, a.format.groups = 257), "groups is 257"),
              QK_BAD((a.format.group_size = 0, a.format.arrangement = -1), "arrangement is -1")}};
}

// The faults are in the second tensor, which must be checked before the first is written.
Call unpack_call() {
  return {
      QK_CALL(qk_unpack_weights, a.weights, a.unpacked_list, a.unpacked_count, nullptr),
      .handle = "qk_weights",
      .bad_inputs =
          std::vector{
              QK_BAD(a.unpacked_list = nullptr, "tensors is NULL"),
              QK_BAD(a.unpacked_count = 0, "tensors has a count of 0"),
              QK_BAD(a.unpacked_count = -1, "tensors has a count of -1"),
              QK_BAD(a.unpacked_count = INT32_MAX, "tensors has a count of 2147483647"),
              QK_BAD(a.unpacked[1].struct_size = 0, "tensors[1]", "struct_size"),
              QK_BAD(a.unpacked[1].name = nullptr, "tensors[1].name is NULL"),
              QK_BAD(a.unpacked[1].name = "scale", "'scale'"),
              QK_BAD(a.unpacked[1].name = "offsets", "'offsets'", "none"),
              QK_BAD(a.unpacked[1].shape[1] = 3, "'scales'", "[64, 3]", "[64, 2]"),
              QK_BAD(a.unpacked[1].strides[0] = 1, "'scales'", "overlap"),
              QK_BAD(a.unpacked[1].data = past(a.unpacked[0].data, 256), "two tensors", "overlap"),
              QK_BAD(a.unpacked[1].data = past(block_of(a.weights).data, 0), "weights' block")} +
          bad_matrices("scales", [](Arguments &a) -> qk_tensor & { return a.unpacked[1]; })};
}

Call dequantize_call() {
  return {QK_CALL(qk_dequantize, a.weights, a.out.get(), nullptr), .handle = "qk_weights",
          .structs = {QK_STRUCT(qk_tensor, "out", kRead, a.out)},
          .device_pointers = {QK_DEVICE("out", a.out.data)},
          .bad_inputs = std::vector{QK_BAD(a.out.shape[0] = 63, "'out'", "[63, 256]", "[64, 256]"),
                                    QK_BAD(a.out.strides[0] = 255, "'out'", "overlap"),
                                    QK_BAD(a.out.data = past(block_of(a.weights).data, 0),
                                           "weights' block")} +
                        bad_matrices("out", [](Arguments &a) -> qk_tensor & { return a.out; })};
}

Call gather_call() {
  return {QK_CALL(qk_gather_rows, a.weights, a.gather.get(), nullptr), .handle = "qk_weights",
          .structs = {QK_STRUCT(qk_gather_args, "args", kRead, a.gather)},
          .device_pointers = {QK_DEVICE("indices", a.gather.indices), QK_DEVICE("y", a.gather.y),
                              QK_DEVICE("fault", a.gather.fault)},
          .bad_inputs = {
              {"a layer", [](Arguments &a) { a.weights = a.layer; }, {"QuIP#"}, QK_UNSUPPORTED},
              QK_BAD(a.gather.index_type = QK_UINT8, "index_type is uint8"),
              QK_BAD(a.gather.y_type = QK_INT32, "y_type is int32"),
              QK_BAD(a.gather.flags = 1, "flags is 1"),
              QK_BAD(a.gather.index_count = -1, "index_count is -1"),
              QK_BAD(a.gather.index_count = two_to(31), "index_count is 2147483648"),
              QK_BAD(a.gather.indices = nullptr, "indices is NULL"),
              QK_BAD(a.gather.indices = past(a.gather.indices, 4), "indices is at", "aligned"),
              QK_BAD(a.gather.indices = a.gather.y, "y overlaps indices"),
              QK_BAD(a.gather.y = nullptr, "y is NULL"),
              QK_BAD(a.gather.y = past(block_of(a.weights).data, 0), "y overlaps"),
              QK_BAD(a.gather.y_stride = 255, "y_stride is 255"),
              QK_BAD(a.gather.fault = static_cast<qk_fault *>(a.gather.y), "y overlaps fault")}};
}

Call sizes_call() {
  return {QK_CALL(qk_query_sizes, a.context, a.format.get(), a.max_m, a.sizes.get()),
          .handle = "qk_context",
          .structs = {QK_STRUCT(qk_weights_format, "format", kRead, a.format),
                      QK_STRUCT(qk_sizes, "sizes", kFilled, a.sizes)},
          .bad_inputs = {QK_BAD(a.max_m = -1, "max_m is -1"),
                         QK_BAD(a.max_m = two_to(31), "max_m is 2147483648"),
                         QK_BAD(a.format.n = 0, "n is 0"), QK_BAD(a.format.k = -1, "k is -1"),
                         QK_BAD(a.format.n = two_to(27) + 1, "n is 134217729"),
                         QK_BAD(a.format.k = INT64_MAX, "k is 9223372036854775807"),
                         QK_BAD(a.format.bits = 16, "bits is 16"),
                         QK_BAD(a.format.group_size = -2, "group_size is -2"),
                         QK_BAD((a.format.group_size = 0, a.format.groups = -1), "groups is -1"),
                         QK_BAD(a.format.scale_type = kUnknown, "scale_type is 99"),
                         QK_BAD(a.format.zero_type = kUnknown, "zero_type is 99"),
                         QK_BAD(a.format.offset_type = kUnknown, "offset_type is 99"),
                         QK_BAD(a.format.codebook = kUnknown, "codebook is 99"),
                         QK_BAD(a.format.has_transforms = 2, "has_transforms is 2")}};
}

}  // namespace

std::vector<Call> weights_calls() {
  return {pack_call(),
          plan_pack_call(),
          quantize_call(),
          attach_call(),
          attach_as_call(),
          unpack_call(),
          dequantize_call(),
          gather_call(),
          sizes_call(),
          {QK_CALL(qk_destroy_weights, static_cast<qk_weights *>(a.to_destroy)),
           .handle = "qk_weights", .takes_null_handle = true},
          {QK_CALL(qk_get_block, a.weights, &a.results.block, a.new_size), .handle = "qk_weights"},
          {QK_CALL(qk_get_weights_format, a.weights, a.told_format.get()), .handle = "qk_weights",
           .structs = {QK_STRUCT(qk_weights_format, "format", kFilled, a.told_format)}}};
}

}  // namespace qk::test
