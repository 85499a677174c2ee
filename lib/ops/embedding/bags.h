#pragma once

#include <qkernels.h>

#include <cstdint>
#include <span>

#include "lib/ops/embedding/table.h"

namespace qk {

// `tables` stands in for args.tables, and is not empty.
using Tables = std::span<const EmbeddingTable *const>;

void embedding_bag(Tables tables, const qk_embedding_bag_args &args, qk_stream stream);

int64_t max_bag_workspace_bytes(Tables tables, int64_t index_count);

}  // namespace qk
