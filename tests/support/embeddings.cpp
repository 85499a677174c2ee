#include "tests/support/embeddings.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <sstream>

namespace qk::test {
namespace {

// The part of a row at `at` as a one-row matrix, which has its own aligned copy of the bytes.
HostMatrix floats_at(const uint8_t *at, qk_dtype type, int64_t count) {
  return {type, 1, count, count, Bytes(at, at + count * element_bytes(type))};
}

qk_dtype affine_type(const TableSpec &spec) {
  return spec.affine_bytes() == 8 ? QK_FLOAT32 : QK_FLOAT16;
}

int64_t affine_at(const TableSpec &spec) {
  return spec.layout == QK_ROWS_TBE ? 0 : spec.dim * spec.bits / 8;
}

HostMatrix random_rows(const TableSpec &spec, Random &random) {
  HostMatrix rows = blank_matrix(QK_UINT8, spec.rows, spec.row_bytes(), spec.gap);
  rows.fill([&](int64_t, int64_t) { return static_cast<double>(random.integer(0, 255)); });
  for (int64_t row = 0; row < spec.rows; ++row) {
    const bool plain = spec.bits == 16;
    HostMatrix floats = blank_matrix(affine_type(spec), 1, plain ? spec.dim : 2);
    floats.fill([&](int64_t, int64_t column) {
      return plain || column == 1 ? random.bell() : random.uniform(-1, 4) / (1 << spec.bits);
    });
    std::ranges::copy(floats.bytes, &rows.bytes[row * rows.stride + (plain ? 0 : affine_at(spec))]);
  }
  return rows;
}

Bytes integers_as(qk_dtype type, const std::vector<int64_t> &values, size_t count) {
  const auto width = static_cast<size_t>(element_bytes(type));
  Bytes bytes(count * width);
  for (size_t i = 0; i < count; ++i) {
    std::memcpy(&bytes[i * width], &values[i], width);  // the low bytes come first
  }
  return bytes;
}

}  // namespace

int64_t TableSpec::affine_bytes() const {
  if (bits == 16) {
    return 0;
  }
  return bits == 8 && layout == QK_ROWS_FUSED ? 8 : 4;
}

qk_embedding_args embedding_args(const TableSpec &spec, const qk_tensor *rows,
                                 const qk_tensor *mapping) {
  return {sizeof(qk_embedding_args), spec.layout, spec.bits, spec.dim, rows, mapping};
}

OwnedTable attach(qk_context *context, const qk_embedding_args &args) {
  qk_embedding_table *table = nullptr;
  ok(qk_attach_embedding(context, &args, &table));
  return OwnedTable(table);
}

Table::Table(qk_context *context, const TableSpec &given, uint64_t seed) : spec(given) {
  Random random(seed);
  rows = DeviceMatrix(context, random_rows(spec, random), spec.shift);
  const qk_tensor row_tensor = rows.tensor();
  qk_tensor vector{};
  if (spec.pruned) {
    HostMatrix entries = blank_matrix(QK_INT32, 1, 2 * spec.rows);
    entries.fill([&](int64_t, int64_t) {
      return static_cast<double>(random.one_in(3) ? -1 : random.integer(0, spec.rows - 1));
    });
    mapping = DeviceMatrix(context, entries);
    vector = {sizeof vector, QK_INT32, nullptr, mapping.data(), 1, {entries.columns}, {}};
  }
  handle = attach(context, embedding_args(spec, &row_tensor, spec.pruned ? &vector : nullptr));
}

Table::Terms Table::terms(int64_t row, int64_t column) const {
  const uint8_t *bytes = &rows.initial().bytes[row * rows.initial().stride];
  if (spec.bits == 16) {
    return {floats_at(bytes + 2 * column, QK_FLOAT16, 1).at(0, 0), 0};
  }
  const HostMatrix affine = floats_at(bytes + affine_at(spec), affine_type(spec), 2);
  const int64_t bit = (spec.layout == QK_ROWS_TBE ? 32 : 0) + column * spec.bits;
  const int code = (bytes[bit / 8] >> bit % 8) % (1 << spec.bits);
  return {affine.at(0, 0) * code, affine.at(0, 1)};
}

std::optional<int64_t> Table::row_of(int64_t index) const {
  if (index < 0 || index >= index_limit()) {
    return std::nullopt;
  }
  const int64_t row = spec.pruned ? static_cast<int64_t>(mapping.initial().at(0, index)) : index;
  return row < 0 ? std::nullopt : std::optional(row);
}

Batch random_batch(const Features &features, const std::vector<int64_t> &lengths, uint64_t seed) {
  Random random(seed);
  Batch batch{.offsets = {0}};
  for (size_t bag = 0; bag < lengths.size(); ++bag) {
    const Table &table = *features[bag * features.size() / lengths.size()];
    for (int64_t i = 0; i < lengths[bag]; ++i) {
      const bool skipped = table.spec.layout == QK_ROWS_TBE && random.one_in(8);
      batch.indices.push_back(skipped ? -1 : random.integer(0, table.index_limit() - 1));
    }
    batch.offsets.push_back(std::ssize(batch.indices));
  }
  return batch;
}

BagCall::BagCall(qk_context *context, Features features, Batch batch)
    : context_(context), features_(std::move(features)), batch_(std::move(batch)) {
  int64_t columns = 0;
  for (const Table *table : features_) {
    const auto place = std::ranges::find(tables_, table->handle.get()) - tables_.begin();
    if (place == std::ssize(tables_)) {
      tables_.push_back(table->handle.get());
    }
    feature_tables_.push_back(static_cast<int32_t>(place));
    columns += table->spec.dim;
  }
  args.pooling = batch_.pooling;
  args.tables = tables_.data();
  args.table_count = static_cast<int32_t>(tables_.size());
  if (tables_.size() < features_.size()) {
    args.feature_tables = feature_tables_.data();
    args.feature_count = static_cast<int32_t>(features_.size());
  }
  args.bag_count = (std::ssize(batch_.offsets) - 1) / std::ssize(features_);
  args.index_count = std::ssize(batch_.indices);
  args.index_type = batch_.index_type;
  indices_ = DeviceBuffer(context, integers_as(args.index_type, batch_.indices, args.index_count));
  args.indices = indices_.data();
  if (batch_.pass_offsets) {
    args.offset_type = batch_.offset_type;
    args.include_last_offset = batch_.pass_last_offset ? 1 : 0;
    const size_t count = batch_.offsets.size() - 1 + args.include_last_offset;
    offsets_ = DeviceBuffer(context, integers_as(args.offset_type, batch_.offsets, count));
    args.offsets = offsets_.data();
  }
  if (batch_.weighted && args.index_count > 0) {
    weights_ = DeviceMatrix(context, random_matrix(QK_FLOAT32, 1, args.index_count, 7));
    args.sample_weights = reinterpret_cast<const float *>(weights_.data());
  }
  y = DeviceMatrix(context, blank_matrix(batch_.y_type, args.bag_count, columns, batch_.y_gap),
                   batch_.y_shift);
  args.y = y.data();
  args.y_type = batch_.y_type;
  args.y_stride = batch_.y_gap == 0 ? 0 : columns + batch_.y_gap;
  if (batch_.own_workspace) {
    ok(qk_query_bag_workspace(&args, &args.workspace_size));
    workspace = DeviceBuffer(context, args.workspace_size);
    args.workspace = workspace.data();
  }
}

qk_status BagCall::run() const {
  const qk_status status = enqueue();
  return status == QK_OK ? qk_synchronize(context_, nullptr) : status;
}

void BagCall::verify() const {
  const HostMatrix result = y.download();
  workspace.check_guards();
  int64_t bag = 0;
  int64_t first_column = 0;
  for (const Table *table : features_) {
    for (int64_t row = 0; row < result.rows; ++row) {
      verify_bag(result, *table, bag++, first_column);
    }
    first_column += table->spec.dim;
  }
}

void BagCall::verify_bag(const HostMatrix &result, const Table &table, int64_t bag,
                         int64_t first_column) const {
  const int64_t begin = batch_.offsets[bag];
  const int64_t end = batch_.offsets[bag + 1];
  const double share = batch_.pooling == QK_POOL_MEAN ? 1 / static_cast<double>(end - begin) : 1;
  const double rounding = result.type == QK_FLOAT32   ? 0
                          : result.type == QK_FLOAT16 ? 0x1p-11
                                                      : 0x1p-8;
  for (int64_t column = 0; column < table.spec.dim; ++column) {
    std::optional<double> pooled;
    double magnitude = 0;
    for (int64_t position = begin; position < end; ++position) {
      if (const std::optional<int64_t> row = table.row_of(batch_.indices[position])) {
        const auto [scaled_code, bias] = table.terms(*row, column);
        const double weight = share * (batch_.weighted ? weights_.initial().at(0, position) : 1);
        const double value = weight * (scaled_code + bias);
        const double size = std::abs(weight) * (std::abs(scaled_code) + std::abs(bias));
        const bool max = batch_.pooling == QK_POOL_MAX;
        pooled = max ? std::max(pooled.value_or(value), value) : pooled.value_or(0) + value;
        magnitude = max ? std::max(magnitude, size) : magnitude + size;
      }
    }
    const double expected = pooled.value_or(0);
    const double actual = result.at(bag % result.rows, first_column + column);
    if (!(std::abs(actual - expected) <=
          1e-5 * magnitude + rounding * (std::abs(expected) + 0x1p-14))) {
      std::ostringstream text;
      text << "column " << column << " of bag " << bag << ", with " << end - begin
           << " positions, is " << actual << ", not " << expected;
      throw std::runtime_error(text.str());
    }
  }
}

HostMatrix check_bags(qk_context *context, const Features &features, const Batch &batch) {
  const BagCall call(context, features, batch);
  ok(call.run());
  call.verify();
  return call.y.download();
}

}  // namespace qk::test
