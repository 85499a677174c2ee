// What the opaque handles of qkernels.h hold.
#pragma once

#include <memory>

#include "lib/core/backend.h"
#include "lib/ops/embedding_table.h"
#include "lib/ops/weights.h"

struct qk_context {
  std::shared_ptr<qk::Backend> backend;
};

struct qk_weights {
  qk::Weights weights;
};

struct qk_embedding_table {
  qk::EmbeddingTable table;
};
