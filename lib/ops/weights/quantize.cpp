// Quantizing: the backend makes plain tensors in its own memory, which are then packed as any are.

#include "lib/ops/weights/quantize.h"

#include <cmath>

#include "lib/core/error.h"
#include "lib/import/importer.h"
#include "lib/ops/weights/description.h"

namespace qk {
namespace {

[[noreturn]] void refuse_value(Job &job, const QuantizeTask &task, const Position &at) {
  const Matrix &weight = task.weight;
  const int bytes = size_of(weight.type);
  const void *element = static_cast<char *>(weight.data) + weight.index(at.row, at.column) * bytes;
  const float value = load_float(job.on_host(element, bytes), weight.type, 0);
  fail(QK_INVALID_ARGUMENT, "weight[", at.row, ", ", at.column, "] is ", value, ", but must be ",
       std::isfinite(value) ? concat("small enough for a ", task.scales.type, " scale") : "finite");
}

}  // namespace

Tensor as_tensor(const char *name, const Matrix &matrix) {
  return {name,
          matrix.data,
          matrix.type,
          2,
          {matrix.rows, matrix.columns},
          {matrix.row_stride, matrix.column_stride}};
}

Weights quantize_weights(const std::shared_ptr<Backend> &backend, Job &job,
                         const QuantizeRequest &request) {
  request.weight.require_type(kFloatTypes);
  QuantizeTask task;
  task.weight = request.weight.matrix(Tensor::kAnySize, Tensor::kAnySize, "[n, k]");
  if (request.gated) {
    require_gatable(task.weight.rows, request.codebook != 0);
  }
  if (request.codebook != 0) {
    return quantize_layer(backend, job, request, task.weight);
  }
  require(request.seed == 0, "seed is ", request.seed, ", but only a codebook takes one");
  const int64_t n = task.weight.rows;
  const int64_t k = task.weight.columns;
  task.format = request.format ? *request.format : integer_format(request.bits);
  const FormatTraits &traits = traits_of(task.format);
  require(!request.asymmetric || traits.has_zero_point, "asymmetric is 1, but ", traits.name,
          " has no zero points");
  task.group_size = columns_per_group(request.group_size, k);
  const int64_t groups = ceil_div(k, task.group_size);
  const DType scale_type =
      request.scale_type == DType::kNone ? task.weight.type : request.scale_type;
  require(is_float(scale_type) || (traits.has_byte_scales && is_float8(scale_type)),
          "scale_type is ", scale_type, ", but must be a float type, or 0");

  Part part;
  const auto add_result = [&](const char *name, DType type, int64_t columns) {
    const Matrix result = dense_matrix(job.scratch(n * columns * size_of(type)), type, n, columns);
    part.tensors.add(as_tensor(name, result));
    return result;
  };
  task.codes = static_cast<uint8_t *>(add_result("codes", DType::kUInt8, k).data);
  task.scales = add_result("scales", scale_type, groups);
  if (request.asymmetric) {
    task.zeros = static_cast<uint8_t *>(add_result("zeros", DType::kUInt8, groups).data);
  }

  backend->products().prepare(task.format, job.stream());
  job.await(task.weight.data);
  if (const auto bad = job.quantizer().quantize(task)) {
    refuse_value(job, task, *bad);
  }
  return pack_weights(backend, job,
                      {.layout = QK_LAYOUT_PLAIN,
                       .parts = {part},
                       .group_size = task.group_size,
                       .placement = request.placement,
                       .format = task.format,
                       .gated = request.gated});
}

}  // namespace qk
