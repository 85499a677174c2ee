// What the entry points for experts share with those for weights and products.
#pragma once

#include <qkernels.h>

#include "lib/ops/weights/weights.h"

namespace qk::api {

Placement read_placement(void *block, int64_t size, uint64_t flags);

PackRequest read_pack_request(const qk_pack_args &args);

void write_plan(const GemmSummary &summary, qk_gemm_plan *plan);

}  // namespace qk::api
