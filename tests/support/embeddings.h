// Embedding tables and bags, with a double-precision reference that shares no code with the
// library.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tests/support/device_memory.h"
#include "tests/support/random.h"

namespace qk::test {

struct TableSpec {
  int64_t rows = 50;
  int64_t dim = 64;
  int bits = 4;
  qk_row_layout layout = QK_ROWS_FUSED;
  int64_t gap = 0;    // bytes between rows
  int64_t shift = 0;  // of the first row, from an aligned address
  bool pruned = false;

  [[nodiscard]] int64_t affine_bytes() const;
  [[nodiscard]] int64_t row_bytes() const { return dim * bits / 8 + affine_bytes(); }
};

qk_embedding_args embedding_args(const TableSpec &spec, const qk_tensor *rows,
                                 const qk_tensor *mapping = nullptr);

OwnedTable attach(qk_context *context, const qk_embedding_args &args);

// Random rows on the context's device.
struct Table {
  Table(qk_context *context, const TableSpec &given, uint64_t seed = 1);

  struct Terms {
    double scaled_code;
    double bias;
  };
  [[nodiscard]] Terms terms(int64_t row, int64_t column) const;

  // One more than the largest good index.
  [[nodiscard]] int64_t index_limit() const {
    return spec.pruned ? mapping.initial().columns : spec.rows;
  }
  // Empty if the index is pruned or bad.
  [[nodiscard]] std::optional<int64_t> row_of(int64_t index) const;

  TableSpec spec;
  DeviceMatrix rows;
  DeviceMatrix mapping;
  OwnedTable handle;
};

struct Batch {
  std::vector<int64_t> indices{};
  std::vector<int64_t> offsets{};  // always with the last
  qk_pooling pooling = QK_POOL_SUM;
  bool weighted = false;
  bool pass_offsets = true;  // otherwise the bags must have equal lengths
  bool pass_last_offset = true;
  qk_dtype index_type = QK_INT64;
  qk_dtype offset_type = QK_INT64;
  qk_dtype y_type = QK_FLOAT32;
  int64_t y_gap = 0;
  int64_t y_shift = 0;
  bool own_workspace = false;
};

using Features = std::vector<const Table *>;

// Bags of these lengths, shared equally among the features, with random good indices.
Batch random_batch(const Features &features, const std::vector<int64_t> &lengths,
                   uint64_t seed = 1);

// A call with its buffers. Tests may change `args` before they run it.
class BagCall {
 public:
  BagCall(qk_context *context, Features features, Batch batch);

  [[nodiscard]] qk_status enqueue(qk_stream stream = nullptr) const {
    return qk_embedding_bag(&args, stream);
  }
  // The status of the call, or else of the wait for it.
  [[nodiscard]] qk_status run() const;

  // Throws unless y is within the documented bound of the reference.
  void verify() const;

  qk_embedding_bag_args args = sized<qk_embedding_bag_args>();
  DeviceMatrix y;
  DeviceBuffer workspace;

 private:
  void verify_bag(const HostMatrix &result, const Table &table, int64_t bag,
                  int64_t first_column) const;

  qk_context *context_;
  Features features_;
  Batch batch_;
  std::vector<const qk_embedding_table *> tables_;
  std::vector<int32_t> feature_tables_;
  DeviceBuffer indices_;
  DeviceBuffer offsets_;
  DeviceMatrix weights_;
};

// Runs and verifies a call, and returns y.
HostMatrix check_bags(qk_context *context, const Features &features, const Batch &batch);

}  // namespace qk::test
