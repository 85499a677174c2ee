// Checks the arguments of a product and hands it to the backend.
#pragma once

#include <qkernels.h>

#include "lib/core/backend.h"
#include "lib/ops/weights/weights.h"

namespace qk {

XPrecision read_x_precision(qk_x_precision precision);

void gemm(const Weights &weights, const qk_gemm_args &args, qk_stream stream);

GemmSummary summarize_gemm(const Weights &weights, qk_gemm_args args);

int64_t max_workspace_bytes(const Backend &backend, const WeightFormat &format, int64_t max_m);

}  // namespace qk
