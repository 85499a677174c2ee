#include "tests/api/bad_input/calls.h"

namespace qk::test {
namespace {

void give_workspace(Arguments &a, const void *memory, int64_t size = 256) {
  a.bag.workspace = past(memory, 0);
  a.bag.workspace_size = size;
}

std::vector<BadInput> bad_tables() {
  return {QK_BAD(a.embedding.layout = 0, "layout is 0"),
          QK_BAD(a.embedding.layout = kUnknown, "layout is 99"),
          QK_BAD(a.embedding.bits = 3, "bits is 3"),
          QK_BAD(a.embedding.bits = two_to(32) + 4, "bits is 4294967300"),
          QK_BAD(a.embedding.dim = -2, "dim is -2"),
          QK_BAD(a.embedding.dim = 255, "dim is 255", "multiple"),
          QK_BAD(a.embedding.dim = two_to(20) + 2, "dim is 1048578"),
          QK_BAD(a.embedding.dim = 128, "'rows' has 132 bytes a row"),
          QK_BAD(a.embedding.rows = nullptr, "rows is NULL"),
          QK_BAD(a.rows.data = nullptr, "'rows' has NULL data"),
          QK_BAD(a.rows.dtype = QK_INT8, "'rows' is int8"),
          QK_BAD(a.rows.shape[0] = -1, "'rows' has shape[0] = -1"),
          QK_BAD(a.rows.shape[0] = two_to(31), "'rows' has 2147483648 rows"),
          QK_BAD(a.rows.strides[0] = two_to(31), "2147483648 bytes apart"),
          QK_BAD(a.rows.strides[0] = 131, "'rows'", "overlap")};
}

Call quantize_call() {
  return {QK_CALL(qk_quantize_embedding, a.context, a.embedding.get(), a.weight.get(), nullptr),
          .handle = "qk_context",
          .structs = {QK_STRUCT(qk_embedding_args, "args", kRead, a.embedding),
                      QK_STRUCT(qk_tensor, "weight", kRead, a.weight)},
          .bad_inputs =
              bad_tables() +
              std::vector{QK_BAD(a.weight.shape[0] = 63, "'weight'", "[63, 256]", "[64, 256]")} +
              bad_matrices("weight", [](Arguments &a) -> qk_tensor & { return a.weight; })};
}

Call attach_call() {
  return {QK_CALL(qk_attach_embedding, a.context, a.embedding.get(), a.new_table),
          .handle = "qk_context",
          .structs = {QK_STRUCT(qk_embedding_args, "args", kRead, a.embedding),
                      QK_STRUCT(qk_tensor, "mapping", kNested, a.mapping)},
          .device_pointers = {QK_DEVICE("rows", a.rows.data), QK_DEVICE("mapping", a.mapping.data)},
          .bad_inputs = bad_tables() +
                        std::vector{QK_BAD(a.new_table = nullptr, "table is NULL"),
                                    QK_BAD(a.mapping.data = nullptr, "'mapping' has NULL data"),
                                    QK_BAD(a.mapping.dtype = QK_INT64, "'mapping' is int64"),
                                    QK_BAD(a.mapping.rank = 0, "'mapping' has a rank of 0"),
                                    QK_BAD(a.mapping.strides[0] = 2, "'mapping'", "contiguous"),
                                    QK_BAD(a.mapping.shape[0] = two_to(31), "'mapping'",
                                           "2147483648 entries")}};
}

Call dequantize_call() {
  return {
      QK_CALL(qk_dequantize_embedding, a.tables[0], a.out.get(), nullptr),
      .handle = "qk_embedding_table", .structs = {QK_STRUCT(qk_tensor, "out", kRead, a.out)},
      .device_pointers = {QK_DEVICE("out", a.out.data)},
      .bad_inputs = std::vector{QK_BAD(a.out.shape[0] = 63, "'out'", "[63, 256]", "[64, 256]"),
                                QK_BAD(a.out.strides[0] = 255, "'out'", "overlap"),
                                QK_BAD(a.out.data = a.scene.pruned_table.rows.data(),
                                       "out overlaps the table's rows"),
                                QK_BAD(a.out.data = a.mapping.data, "out overlaps the table's")} +
                    bad_matrices("out", [](Arguments &a) -> qk_tensor & { return a.out; })};
}

std::vector<BadInput> bad_index_counts() {
  return {QK_BAD(a.bag.index_count = -1, "index_count is -1"),
          QK_BAD(a.bag.index_count = two_to(32) + 1, "index_count is 4294967297")};
}

std::vector<BadInput> bad_lists() {
  return {QK_BAD(a.bag.tables = nullptr, "tables is NULL"),
          QK_BAD(a.bag.table_count = 0, "table_count is 0"),
          QK_BAD(a.bag.table_count = -1, "table_count is -1"),
          QK_BAD(a.bag.table_count = 65537, "table_count is 65537", "65536"),
          QK_BAD(a.tables[1] = nullptr, "tables[1] is NULL"),
          QK_BAD(a.tables[1] = a.scene.other_table.handle.get(), "tables[1]", "another context")};
}

// What the flat calls refuse too.
std::vector<BadInput> bad_bags() {
  return bad_index_counts() +
         std::vector{QK_BAD(a.bag.bag_count = -1, "bag_count is -1"),
                     QK_BAD(a.bag.bag_count = two_to(30) + 1, "bag_count is 1073741825"),
                     QK_BAD(a.bag.bag_count = INT64_MAX, "bag_count is 9223372036854775807"),
                     QK_BAD(a.bag.indices = nullptr, "indices is NULL"),
                     QK_BAD(a.bag.indices = past(a.bag.indices, 4), "indices is at", "aligned"),
                     QK_BAD((a.bag.offsets = nullptr, a.bag.index_count = 7), "index_count is 7",
                            "multiple"),
                     QK_BAD(a.bag.y = nullptr, "y is NULL"),
                     QK_BAD(a.bag.indices = a.bag.y, "y overlaps indices"),
                     QK_BAD(a.bag.offsets = a.bag.y, "y overlaps offsets"),
                     QK_BAD(a.bag.sample_weights = static_cast<float *>(a.bag.y),
                            "y overlaps sample_weights")};
}

std::vector<DevicePointer> flat_pointers() {
  return {QK_DEVICE("indices", a.bag.indices), QK_DEVICE("offsets", a.bag.offsets),
          QK_DEVICE("sample_weights", a.bag.sample_weights), QK_DEVICE("y", a.bag.y)};
}

Call bag_call() {
  std::vector<DevicePointer> pointers = flat_pointers();
  pointers.push_back(QK_DEVICE("fault", a.bag.fault));
  pointers.push_back({"workspace", [](Arguments &a, void *memory) { give_workspace(a, memory); }});
  return {QK_CALL(qk_embedding_bag, a.bag.get(), nullptr), .handle = "qk_embedding_table",
          .structs = {QK_STRUCT(qk_embedding_bag_args, "args", kRead, a.bag)},
          .device_pointers = pointers,
          .bad_inputs =
              bad_lists() + bad_bags() +
              std::vector{
                  QK_BAD(a.bag.pooling = kUnknown, "pooling is 99"),
                  QK_BAD(a.bag.pooling = QK_POOL_MAX, "sample_weights", "max"),
                  QK_BAD(a.bag.feature_count = -1, "feature_count is -1"),
                  QK_BAD(a.bag.feature_count = 65537, "feature_count is 65537", "65536"),
                  QK_BAD(a.feature_tables[1] = 2, "feature_tables[1] is 2"),
                  QK_BAD(a.feature_tables[1] = -1, "feature_tables[1] is -1"),
                  QK_BAD(a.bag.index_type = 0, "index_type is 0"),
                  QK_BAD(a.bag.offset_type = kUnknown, "offset_type is 99"),
                  QK_BAD(a.bag.y_type = QK_INT32, "y_type is int32"),
                  QK_BAD(a.bag.include_last_offset = 2, "include_last_offset is 2"),
                  QK_BAD(a.bag.y_stride = 511, "y_stride is 511", "512"),
                  QK_BAD(a.bag.y_stride = INT64_MAX, "y_stride", "too large"),
                  QK_BAD(a.bag.y = a.scene.pruned_table.rows.data(), "y overlaps"),
                  QK_BAD(a.bag.fault = static_cast<qk_fault *>(a.bag.y), "y overlaps fault"),
                  QK_BAD(a.bag.workspace_size = 256, "workspace_size is 256", "NULL"),
                  QK_BAD(give_workspace(a, a.scene.workspace.data(), -1), "workspace_size is -1"),
                  QK_BAD(give_workspace(a, a.scene.workspace.data(), INT64_MAX),
                         "workspace_size is 92"),
                  QK_BAD(give_workspace(a, a.scene.workspace.data() + 16), "workspace is at"),
                  QK_BAD(give_workspace(a, a.bag.y), "y overlaps workspace")}};
}

template <auto Function, int Place>
Call flat_call(const char *name) {
  return {.name = name,
          .run =
              [](Arguments &a) {
                return Function(a.tables[Place], a.bag.bag_count, a.bag.index_count,
                                static_cast<const int64_t *>(a.bag.indices),
                                static_cast<const int64_t *>(a.bag.offsets), a.bag.sample_weights,
                                static_cast<float *>(a.bag.y), nullptr);
              },
          .handle = "qk_embedding_table",
          .device_pointers = flat_pointers(),
          .bad_inputs = bad_bags() + std::vector{QK_BAD(a.tables[Place] = a.tables[1 - Place],
                                                        "qk_embedding_bag takes any")}};
}

}  // namespace

std::vector<Call> embedding_calls() {
  return {quantize_call(),
          attach_call(),
          dequantize_call(),
          bag_call(),
          flat_call<qk_embedding_bag_4bit, 0>("qk_embedding_bag_4bit"),
          flat_call<qk_embedding_bag_8bit, 1>("qk_embedding_bag_8bit"),
          {QK_CALL(qk_destroy_embedding, static_cast<qk_embedding_table *>(a.to_destroy)),
           .handle = "qk_embedding_table", .takes_null_handle = true},
          {QK_CALL(qk_query_bag_workspace, a.bag.get(), a.new_size), .handle = "qk_embedding_table",
           .structs = {QK_STRUCT(qk_embedding_bag_args, "args", kRead, a.bag)},
           .bad_inputs = bad_lists() + bad_index_counts() +
                         std::vector{QK_BAD(a.new_size = nullptr, "workspace_size is NULL")}}};
}

}  // namespace qk::test
