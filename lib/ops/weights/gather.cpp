// Rows of weights by index.

#include "lib/core/error.h"
#include "lib/ops/operands.h"
#include "lib/ops/weights/weights.h"

namespace qk {

void gather_rows(const Weights &weights, const qk_gather_args &args, qk_stream stream) {
  const WeightFormat &format = weights.packed().format;
  if (format.has_transforms) {
    fail(QK_UNSUPPORTED,
         "weights is a whole QuIP# layer, in which a row depends on all the codes; ",
         "dequantize it, or multiply one-hot rows with QK_GEMM_TRANSPOSED");
  }
  require(args.flags == 0, "flags is ", args.flags, ", but must be 0");
  require_batch(args.index_count, "index_count");
  const GatherCall call{
      .indices = {args.indices, integer_type(args.index_type, "index_type")},
      .y = operand("y", args.y, float_type_or(args.y_type, DType::kFloat32, "y_type"),
                   args.index_count, format.k, args.y_stride),
      .fault = args.fault};
  if (args.index_count == 0) {
    return;
  }
  require(args.indices != nullptr, "indices is NULL");
  require(args.y != nullptr, "y is NULL");

  const Buffer written[] = {{"y", call.y}, fault_buffer(args.fault)};
  const Buffer read[] = {
      {"indices", operand("indices", args.indices, call.indices.type, 1, args.index_count, 0)}};
  require_apart(written, {"the weights' block", weights.block_range()});
  require_usable_buffers(weights.backend(), written, read, stream);
  weights.note_use(stream);
  weights.backend().products().gather_rows(weights.packed(), call, stream);
}

}  // namespace qk
