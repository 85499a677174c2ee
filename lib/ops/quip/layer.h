// Whole QuIP# layers, which are the same three steps on every backend:
//
//   x -su, U^T-> workspace -the bare product-> workspace -U, sv, bias, addend-> y
//
// The transposed product takes the same steps, with su and sv in each other's places.
#pragma once

#include "lib/ops/weights/weights.h"

namespace qk {

// For these two, m >= 1.
GemmSummary summarize_layer(const Weights &weights, const GemmCall &call);
void run_layer(const Weights &weights, const GemmCall &call, qk_stream stream);

// Besides the bare product's.
int64_t max_layer_workspace_bytes(const WeightFormat &format, int64_t max_m);

// Writes the matrix by which the layer multiplies.
void dequantize_layer(const Weights &weights, const Matrix &out, qk_stream stream);

}  // namespace qk
