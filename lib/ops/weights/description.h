// Between a block's header and the qk_weights_format that describes it to callers.
#pragma once

#include <qkernels.h>

#include "lib/ops/weights/block.h"

namespace qk {

qk_weights_format describe_format(const BlockHeader &header);

// The inverse of that.
BlockHeader described_header(const Backend &backend, const qk_weights_format &description);

// A format that takes at least as much room as any weights with this description.
WeightFormat largest_format(const qk_weights_format &description);

}  // namespace qk
