#pragma once

#include "tests/support/handles.h"

namespace qk::test {

// Arguments that quantize a tensor to 4 bits in groups of 128. A test may change any of them first.
struct QuantizeCall {
  explicit QuantizeCall(const qk_tensor &floats) : weight(floats) {
    args.bits = 4;
    args.weight = &weight;
    args.group_size = 128;
  }
  QuantizeCall(const QuantizeCall &) = delete;
  QuantizeCall &operator=(const QuantizeCall &) = delete;

  [[nodiscard]] OwnedWeights run(qk_context *context, qk_stream stream = nullptr) const {
    qk_weights *weights = nullptr;
    ok(qk_quantize_weights(context, &args, stream, &weights));
    return OwnedWeights(weights);
  }

  qk_tensor weight;
  qk_quantize_args args = sized<qk_quantize_args>();
};

inline OwnedWeights quantize_to_layer(qk_context *context, const qk_tensor &floats) {
  QuantizeCall call(floats);
  call.args.bits = 0;
  call.args.group_size = 0;
  call.args.codebook = QK_CODEBOOK_E8P12;
  return call.run(context);
}

}  // namespace qk::test
