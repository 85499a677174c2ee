// Random weights in any format of the list, including those that the C interface cannot name.
#pragma once

#include "lib/ops/weights/weights.h"
#include "tests/support/plain_weights.h"
#include "tests/support/random.h"

namespace qk::test {

struct AnyWeights {
  OwnedWeights packed;
  PlainWeights reference;  // with the same values
  std::string description;
};

struct AnyShape {
  int64_t n = 0;  // 0: a few hundred
  int64_t k = 0;  // 0: up to 1440
  bool gated = false;
  bool in_blocks = false;  // for FP8
};

// With ragged edges, and scales of a random kind that needs this mode.
AnyWeights random_weights(qk_context *context, FormatId format, ScaleMode mode, Random &random,
                          const AnyShape &shape = {});

// The shape must be given. Its k is rounded up to whole blocks.
AnyWeights gguf_weights(qk_context *context, qk_ggml_type id, Random &random,
                        const AnyShape &shape);

std::vector<ScaleMode> scale_modes_of(FormatId format);

// Weights that are just these float32 values.
PlainWeights as_reference(const HostMatrix &values);

// Of each code of a scalar format, less the default zero point, as the CPU dequantizes it.
std::vector<double> values_of(FormatId format);

// Of a byte in one of the types of one-byte scales.
double byte_value(DType type, int byte);

Tensor tensor_of(const char *name, const HostMatrix &matrix, DType type = DType::kNone);

// Tensors of the plain layout, with groups of `group_size`.
OwnedWeights pack_part(qk_context *context, FormatId format, int64_t group_size, const Part &part,
                       bool gated = false);

}  // namespace qk::test
