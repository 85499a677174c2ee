#include "lib/ops/hadamard.h"

#include "lib/core/error.h"
#include "lib/ops/operands.h"

namespace qk {

void hadamard_transform(Backend &backend, const qk_hadamard_args &args, qk_stream stream) {
  require_batch(args.m, "m");
  hadamard::require_length(args.length, "length");
  const bool transposed = boolean(args.transposed, "transposed");
  const DType x_type = float_type_or(args.x_type, DType::kNone, "x_type");
  const DType y_type = float_type_or(args.y_type, x_type, "y_type");
  const Matrix x = operand("x", args.x, x_type, args.m, args.length, args.x_stride);
  const Matrix y = operand("y", args.y, y_type, args.m, args.length, args.y_stride);
  if (args.m == 0) {
    return;
  }
  require(x.data != nullptr, "x is NULL");
  require(y.data != nullptr, "y is NULL");
  require(!overlap(y, x), "y overlaps x, but the transform cannot work in place");
  backend.require_addressable(x.data, "x", stream);
  backend.require_addressable(y.data, "y", stream);
  backend.transforms().apply({.x = x, .y = y, .transposed = transposed}, stream);
}

}  // namespace qk
