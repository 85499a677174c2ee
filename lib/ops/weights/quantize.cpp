// Quantizing: the backend makes plain tensors in its own memory, which are then packed as any are.

#include "lib/ops/weights/quantize.h"

#include <algorithm>
#include <cmath>

#include "lib/core/error.h"
#include "lib/core/formats/small_float.h"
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

void run(Job &job, const QuantizeTask &task) {
  if (const auto bad = job.quantizer().quantize(task)) {
    refuse_value(job, task, *bad);
  }
}

// The scale that the whole matrix would need as one group.
float largest_scale(Job &job, QuantizeTask task) {
  const int64_t n = task.weight.rows;
  const int64_t bytes = n * size_of(DType::kFloat32);
  task.group_size = task.weight.columns;
  task.codes = nullptr;
  task.scales = dense_matrix(job.scratch(bytes), DType::kFloat32, n, 1);
  run(job, task);
  return std::ranges::max(
      std::span(static_cast<const float *>(job.on_host(task.scales.data, bytes)), n));
}

// It brings that scale within E4M3. A power of two is exact whether a reader multiplies or divides.
float factor_for(float scale) {
  return e8m0_to_float(float_to_e8m0(std::max(scale / E4M3::kTraits.largest_value, 0x1p-100F)));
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
  const bool has_factor = request.scale_type == DType::kFloat8E4M3;
  require(request.largest_weight == 0 ||
              (has_factor && request.largest_weight > 0 && std::isfinite(request.largest_weight)),
          "largest_weight is ", request.largest_weight,
          ", but must be 0, or positive and finite with E4M3 scales");
  if (request.codebook != 0) {
    require(!request.format, "code_type is set, but must be 0 with a codebook");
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
  require_scale_type(traits, scale_type);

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
  std::vector<float> factors;
  if (has_factor) {
    // Both signs, since a table need not reach equally far to each side.
    float extremes[] = {-request.largest_weight, request.largest_weight};
    QuantizeTask widest = task;
    if (request.largest_weight != 0) {
      widest.weight = dense_matrix(extremes, DType::kFloat32, 1, 2);
    }
    task.factor = factor_for(largest_scale(job, widest));
    factors.assign(n, task.factor);
    part.tensors.add(as_tensor("row_factors", dense_matrix(factors.data(), DType::kFloat32, n, 1)));
  }
  run(job, task);
  return pack_weights(backend, job,
                      {.layout = QK_LAYOUT_PLAIN,
                       .parts = {part},
                       .group_size = task.group_size,
                       .placement = request.placement,
                       .format = task.format,
                       .gated = request.gated});
}

}  // namespace qk
