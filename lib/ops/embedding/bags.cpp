#include "lib/ops/embedding/bags.h"

#include <algorithm>
#include <vector>

#include "lib/core/error.h"
#include "lib/ops/operands.h"

namespace qk {
namespace {

Backend &backend_of(Tables tables) {
  for (size_t i = 1; i < tables.size(); ++i) {
    require(tables[i]->backend == tables[0]->backend, "tables[", i,
            "] belongs to another context than tables[0]");
  }
  return *tables[0]->backend;
}

void require_index_count(int64_t count) {
  constexpr int64_t kMaxIndices = int64_t{1} << 32;
  require(count >= 0 && count <= kMaxIndices, "index_count is ", count, ", but must be from 0 to ",
          kMaxIndices);
}

std::vector<Feature> features_of(Tables tables, const qk_embedding_bag_args &args) {
  const int32_t count = args.feature_count == 0 ? args.table_count : args.feature_count;
  require(args.feature_tables != nullptr || count == args.table_count, "feature_count is ", count,
          ", but without feature_tables it must be table_count, ", args.table_count);
  std::vector<Feature> features;
  int64_t columns = 0;
  for (int32_t number = 0; number < count; ++number) {
    const int32_t table = args.feature_tables == nullptr ? number : args.feature_tables[number];
    require(table >= 0 && table < args.table_count, "feature_tables[", number, "] is ", table,
            ", but must be from 0 to ", args.table_count - 1);
    features.push_back({tables[table]->view, number, static_cast<int32_t>(columns)});
    columns += tables[table]->view.format.dim;
    require(columns <= INT32_MAX, "the first ", number + 1, " features have ", columns,
            " columns, but y must have less than 2^31");
  }
  return features;
}

Bags describe_bags(std::span<const Feature> features, const qk_embedding_bag_args &args) {
  require(args.pooling >= QK_POOL_SUM && args.pooling <= QK_POOL_MAX, "pooling is ", args.pooling,
          ", but must be QK_POOL_SUM, QK_POOL_MEAN or QK_POOL_MAX");
  require(args.pooling != QK_POOL_MAX || args.sample_weights == nullptr,
          "sample_weights is given, but max pooling takes none");
  const int64_t max_bag_count = kMaxBags / std::ssize(features);
  require(args.bag_count >= 0 && args.bag_count <= max_bag_count, "bag_count is ", args.bag_count,
          ", but must be from 0 to ", max_bag_count);
  require_index_count(args.index_count);
  const bool has_last_offset = boolean(args.include_last_offset, "include_last_offset");

  const qk_dtype offset_type = args.offset_type == 0 ? args.index_type : args.offset_type;
  const int64_t columns = features.back().first_column + features.back().table.format.dim;
  Bags bags{.indices = {args.indices, integer_type(args.index_type, "index_type")},
            .offsets = {args.offsets, integer_type(offset_type, "offset_type")},
            .weights = args.sample_weights,
            .index_count = args.index_count,
            .pooling = Pooling{args.pooling},
            .y = operand("y", args.y, float_type_or(args.y_type, DType::kFloat32, "y_type"),
                         args.bag_count, columns, args.y_stride)};
  const int64_t all_bags = args.bag_count * std::ssize(features);
  if (args.offsets != nullptr) {
    bags.offset_count = static_cast<int32_t>(all_bags + (has_last_offset ? 1 : 0));
  } else if (all_bags > 0) {
    require(!has_last_offset, "include_last_offset is 1, but offsets is NULL");
    require(args.index_count % all_bags == 0, "index_count is ", args.index_count,
            ", but without offsets it must be a multiple of the ", all_bags, " bags");
    bags.fixed_length = args.index_count / all_bags;
  }
  return bags;
}

Buffer vector_of(const char *name, const void *data, DType type, int64_t count) {
  return {name, operand(name, count == 0 ? nullptr : data, type, 1, count, 0)};
}

void require_usable_memory(const Backend &backend, const BagCall &call, qk_stream stream) {
  const Bags &bags = call.bags;
  require(bags.indices.data != nullptr || bags.index_count == 0, "indices is NULL");
  require(bags.y.data != nullptr, "y is NULL");
  const Buffer written[] = {{"y", bags.y},
                            {"workspace", byte_range(call.workspace, call.workspace_bytes)},
                            fault_buffer(call.fault)};
  const Buffer read[] = {
      vector_of("indices", bags.indices.data, bags.indices.type, bags.index_count),
      vector_of("offsets", bags.offsets.data, bags.offsets.type, bags.offset_count),
      vector_of("sample_weights", bags.weights, DType::kFloat32, bags.index_count)};
  for (const auto &[table, number, first_column] : call.features) {
    const Buffer mapping = vector_of("mapping", table.mapping, DType::kInt32, table.mapping_size);
    for (const auto &[name, memory] : written) {
      require(!overlap(memory, bytes_of(table)) && !overlap(memory, mapping.memory), name,
              " overlaps the table of feature ", number);
    }
  }
  require_usable_buffers(backend, written, read, stream);
}

}  // namespace

void embedding_bag(Tables tables, const qk_embedding_bag_args &args, qk_stream stream) {
  Backend &backend = backend_of(tables);
  const std::vector<Feature> features = features_of(tables, args);
  require_workspace(args.workspace, args.workspace_size);
  const BagCall call{describe_bags(features, args), features, args.fault, args.workspace,
                     args.workspace_size};
  if (args.bag_count > 0) {
    require_usable_memory(backend, call, stream);
    backend.bags().pool(call, stream);
  }
}

int64_t max_bag_workspace_bytes(Tables tables, int64_t index_count) {
  require_index_count(index_count);
  int dim = 0;
  for (const EmbeddingTable *table : tables) {
    dim = std::max(dim, table->view.format.dim);
  }
  return backend_of(tables).bags().max_workspace_bytes(index_count, dim);
}

}  // namespace qk
