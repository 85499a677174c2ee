// Entry points for embedding tables and bags.

#include <array>
#include <vector>

#include "lib/api/boundary.h"
#include "lib/api/handles.h"
#include "lib/api/tensors.h"
#include "lib/ops/embedding/bags.h"

using qk::require;
using qk::api::checked;
using qk::api::guarded;
using qk::api::kMaxListLength;
using qk::api::non_null;
using qk::api::read_struct;
using qk::api::read_tensor;

namespace {

// Without the mapping, which only attaching reads.
qk::TableRequest read_table_request(const qk_embedding_args &args) {
  return {args.layout, args.bits, args.dim, read_tensor(args.rows, "rows", 0), std::nullopt};
}

std::vector<const qk::EmbeddingTable *> read_tables(const qk_embedding_bag_args &args) {
  constexpr qk::api::Kind kTable = qk_embedding_table::kKind;
  require(args.table_count >= 1 && args.table_count <= kMaxListLength, "table_count is ",
          args.table_count, ", but must be from 1 to ", kMaxListLength);
  require(args.tables != nullptr, "tables is NULL");
  std::vector<const qk::EmbeddingTable *> tables;
  for (int32_t i = 0; i < args.table_count; ++i) {
    if (!qk::api::has_kind(args.tables[i], kTable)) {
      qk::api::refuse_handle(args.tables[i], kTable, qk::concat("tables[", i, "]"));
    }
    tables.push_back(&args.tables[i]->table);
  }
  return tables;
}

void flat_bag(int bits, const qk_embedding_table *table, int64_t bag_count, int64_t index_count,
              const int64_t *indices, const int64_t *offsets, const float *sample_weights, float *y,
              qk_stream stream) {
  const qk::EmbeddingTable &ours = checked(table, "table").table;
  require(ours.view.format.bits == bits, "table has ", ours.view.format.bits,
          "-bit rows, but this call takes ", bits, " bits; qk_embedding_bag takes any");
  qk_embedding_bag_args args{};
  args.table_count = 1;
  args.index_type = QK_INT64;
  args.bag_count = bag_count;
  args.index_count = index_count;
  args.indices = indices;
  args.offsets = offsets;
  args.sample_weights = sample_weights;
  args.y = y;
  qk::embedding_bag(std::array{&ours}, args, stream);
}

}  // namespace

qk_status qk_quantize_embedding(qk_context *context, const qk_embedding_args *args,
                                const qk_tensor *weight, qk_stream stream) {
  return guarded(__func__, [&] {
    qk::Backend &backend = *checked(context, "context").backend;
    const qk::TableRequest request = read_table_request(read_struct(args, "args"));
    const qk::Tensor floats = read_tensor(weight, "weight", request.rows.shape[0] == 0 ? 0 : 1);
    qk::quantize_embedding(*backend.start_job(stream), request, floats);
  });
}

qk_status qk_attach_embedding(qk_context *context, const qk_embedding_args *args,
                              qk_embedding_table **table) {
  return guarded(__func__, [&] {
    const auto &backend = checked(context, "context").backend;
    qk_embedding_table *&result = non_null(table, "table");
    const qk_embedding_args ours = read_struct(args, "args");
    qk::TableRequest request = read_table_request(ours);
    if (ours.mapping != nullptr) {
      request.mapping = read_tensor(ours.mapping, "mapping");
    }
    result = new qk_embedding_table{qk::attach_embedding(backend, request)};
  });
}

qk_status qk_destroy_embedding(qk_embedding_table *table) {
  return guarded(__func__, [&] { qk::api::destroy(table, "table"); });
}

qk_status qk_dequantize_embedding(const qk_embedding_table *table, const qk_tensor *out,
                                  qk_stream stream) {
  return guarded(__func__, [&] {
    const qk::EmbeddingTable &ours = checked(table, "table").table;
    qk::dequantize_embedding(ours, read_tensor(out, "out", ours.view.rows == 0 ? 0 : 1), stream);
  });
}

qk_status qk_embedding_bag(const qk_embedding_bag_args *args, qk_stream stream) {
  return guarded(__func__, [&] {
    const qk_embedding_bag_args ours = read_struct(args, "args");
    require(ours.feature_count >= 0 && ours.feature_count <= kMaxListLength, "feature_count is ",
            ours.feature_count, ", but must be from 0 to ", kMaxListLength);
    qk::embedding_bag(read_tables(ours), ours, stream);
  });
}

qk_status qk_embedding_bag_4bit(const qk_embedding_table *table, int64_t bag_count,
                                int64_t index_count, const int64_t *indices, const int64_t *offsets,
                                const float *sample_weights, float *y, qk_stream stream) {
  return guarded(__func__, [&] {
    flat_bag(4, table, bag_count, index_count, indices, offsets, sample_weights, y, stream);
  });
}

qk_status qk_embedding_bag_8bit(const qk_embedding_table *table, int64_t bag_count,
                                int64_t index_count, const int64_t *indices, const int64_t *offsets,
                                const float *sample_weights, float *y, qk_stream stream) {
  return guarded(__func__, [&] {
    flat_bag(8, table, bag_count, index_count, indices, offsets, sample_weights, y, stream);
  });
}

qk_status qk_query_bag_workspace(const qk_embedding_bag_args *args, int64_t *workspace_size) {
  return guarded(__func__, [&] {
    const qk_embedding_bag_args ours = read_struct(args, "args");
    int64_t &result = non_null(workspace_size, "workspace_size");
    result = qk::max_bag_workspace_bytes(read_tables(ours), ours.index_count);
  });
}
