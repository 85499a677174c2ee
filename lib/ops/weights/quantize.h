// What the quantizers of integers and of codebooks share.
#pragma once

#include "lib/ops/weights/weights.h"

namespace qk {

Tensor as_tensor(const char *name, const Matrix &matrix);

// quantize_weights() for a request with a codebook, whose weight has been checked.
Weights quantize_layer(const std::shared_ptr<Backend> &backend, Job &job,
                       const QuantizeRequest &request, const Matrix &weight);

}  // namespace qk
