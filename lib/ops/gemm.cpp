#include "lib/ops/gemm.h"

#include "lib/core/error.h"

namespace qk {
namespace {

DType type_or(qk_dtype given, DType fallback, const char *name) {
  const DType type = given == 0 ? fallback : DType{given};
  require(is_float(type), name, " is ", type, ", but must be float16, bfloat16 or float32");
  return type;
}

Matrix operand(const char *name, const void *data, DType type, int64_t rows, int64_t columns,
               int64_t stride) {
  stride = stride == 0 ? columns : stride;
  require(stride >= columns, name, "_stride is ", stride, ", but a row has ", columns, " elements");
  require(stride <= kMaxExtentBytes / size_of(type) / std::max<int64_t>(rows, 1), name,
          "_stride is ", stride, ", which is too large for ", rows, " rows");
  require(is_aligned(data, size_of(type)), name, " is at ", data, ", but ", type,
          " elements must be aligned to ", size_of(type), " bytes");
  return {const_cast<void *>(data), type, rows, columns, stride, 1};
}

GemmCall describe_call(const WeightFormat &format, const qk_gemm_args &args) {
  require(args.m >= 0 && args.m <= kMaxBatch, "m is ", args.m, ", but must be from 0 to ",
          kMaxBatch);
  const auto x_type = DType{args.x_type};
  if (x_type != DType::kFloat16 && x_type != DType::kBFloat16) {
    fail(x_type == DType::kFloat32 ? QK_UNSUPPORTED : QK_INVALID_ARGUMENT, "x_type is ", x_type,
         ", but must be float16 or bfloat16");
  }
  const DType y_type = type_or(args.y_type, x_type, "y_type");
  const DType bias_type = type_or(args.bias_type, x_type, "bias_type");
  require(args.workspace_size >= 0 && (args.workspace != nullptr || args.workspace_size == 0),
          "workspace_size is ", args.workspace_size,
          ", but must not be negative, and must be 0 if workspace is NULL");
  require(is_aligned(args.workspace, kAllocationAlignment), "workspace is at ", args.workspace,
          ", but must be aligned to ", kAllocationAlignment, " bytes");
  return {.x = operand("x", args.x, x_type, args.m, format.k, args.x_stride),
          .y = operand("y", args.y, y_type, args.m, format.n, args.y_stride),
          .bias = operand("bias", args.bias, bias_type, 1, format.n, 0),
          .addend = operand("addend", args.addend, y_type, args.m, format.n, args.addend_stride),
          .workspace = args.workspace,
          .workspace_bytes = args.workspace_size};
}

// Exact, unless both have several rows and their strides differ: then interleaving counts too.
bool overlap(const Matrix &a, const Matrix &b) {
  if (a.data == nullptr || b.data == nullptr) {
    return false;
  }
  const auto distance = static_cast<int64_t>(reinterpret_cast<uintptr_t>(b.data) -
                                             reinterpret_cast<uintptr_t>(a.data));
  if (distance >= a.extent_bytes() || distance <= -b.extent_bytes()) {
    return false;
  }
  const int64_t a_pitch = a.row_stride * size_of(a.type);
  const int64_t b_pitch = b.row_stride * size_of(b.type);
  if (a.rows > 1 && b.rows > 1 && a_pitch != b_pitch) {
    return true;
  }
  // They may be different columns of one wider matrix.
  const int64_t pitch = a.rows > 1 ? a_pitch : b_pitch;
  const int64_t b_begin = (distance % pitch + pitch) % pitch;
  return b_begin < a.columns * size_of(a.type) || b_begin + b.columns * size_of(b.type) > pitch;
}

Matrix byte_range(void *data, int64_t bytes) {
  return dense_matrix(bytes == 0 ? nullptr : data, DType::kUInt8, 1, bytes);
}

void require_usable_memory(const Weights &weights, const GemmCall &call) {
  require(call.x.data != nullptr, "x is NULL");
  require(call.y.data != nullptr, "y is NULL");
  const bool in_place = call.addend.data == call.y.data &&
                        (call.addend.row_stride == call.y.row_stride || call.y.rows == 1);
  const Matrix workspace = byte_range(call.workspace, call.workspace_bytes);
  const Matrix block = byte_range(weights.block(), weights.sections().end);
  const std::pair<const char *, Matrix> inputs[] = {{"x", call.x},
                                                    {"bias", call.bias},
                                                    {"addend", in_place ? Matrix{} : call.addend},
                                                    {"the weights' block", block}};
  for (const auto &[name, input] : inputs) {
    require(!overlap(call.y, input), "y overlaps ", name,
            ", but may share memory only by being the addend, with the same stride");
    require(!overlap(workspace, input), "workspace overlaps ", name);
  }
  require(!overlap(workspace, call.y), "workspace overlaps y");

  const std::pair<const char *, const void *> buffers[] = {{"x", call.x.data},
                                                           {"y", call.y.data},
                                                           {"bias", call.bias.data},
                                                           {"addend", call.addend.data},
                                                           {"workspace", workspace.data}};
  for (const auto &[name, data] : buffers) {
    if (data != nullptr) {
      weights.backend().require_addressable(data, name);
    }
  }
}

}  // namespace

void gemm(const Weights &weights, const qk_gemm_args &args, qk_stream stream) {
  const GemmCall call = describe_call(weights.packed().format, args);
  if (args.m > 0) {
    require_usable_memory(weights, call);
    weights.backend().gemm(weights.packed(), call, stream);
  }
}

GemmSummary summarize_gemm(const Weights &weights, const qk_gemm_args &args) {
  const GemmCall call = describe_call(weights.packed().format, args);
  return args.m > 0 ? weights.backend().summarize(weights.packed(), call) : GemmSummary{"none"};
}

}  // namespace qk
