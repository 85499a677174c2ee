// Between a block's header and the qk_weights_format that describes it to callers.
#pragma once

#include <qkernels.h>

#include "lib/ops/weights/block.h"

namespace qk {

// Of QK_WEIGHTS_* flags, which it checks.
bool is_gated(uint64_t flags);

void require_gatable(int64_t n, bool has_transforms);

void require_scale_type(const FormatTraits &traits, DType type);

qk_weights_format describe_format(const BlockHeader &header);

// The inverse of that.
BlockHeader described_header(const Backend &backend, const qk_weights_format &description);

// A format that takes at least as much room as any weights with this description.
WeightFormat largest_format(const qk_weights_format &description);

}  // namespace qk
