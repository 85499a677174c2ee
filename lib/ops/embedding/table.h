// A handle on the caller's embedding rows, and the conversions between rows and floats.
#pragma once

#include <qkernels.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "lib/core/backend.h"
#include "lib/core/embedding/rows.h"
#include "lib/core/tensor.h"

namespace qk {

// As qk_embedding_args.
struct TableRequest {
  qk_row_layout layout = 0;
  int64_t bits = 0;
  int64_t dim = 0;
  Tensor rows;
  std::optional<Tensor> mapping;
};

struct EmbeddingTable {
  std::shared_ptr<Backend> backend;
  TableView view;
};

EmbeddingTable attach_embedding(const std::shared_ptr<Backend> &backend,
                                const TableRequest &request);

void quantize_embedding(Job &job, const TableRequest &request, const Tensor &weight);

void dequantize_embedding(const EmbeddingTable &table, const Tensor &out, qk_stream stream);

// A table's rows as a matrix of bytes, without their padding.
Matrix bytes_of(const TableView &table);

}  // namespace qk
