// Quantizing to a whole QuIP# layer. Random signs and the transforms on both sides spread every
// weight over the whole matrix, which then looks Gaussian, as the codebook needs.

#include "lib/ops/weights/quantize.h"

#include <cmath>
#include <numeric>
#include <random>

#include "lib/core/error.h"
#include "lib/core/formats/codebook.h"

namespace qk {
namespace {

template <typename Element>
Element *scratch_array(Job &job, int64_t count) {
  return static_cast<Element *>(job.scratch(count * int64_t{sizeof(Element)}));
}

// The standard fixes this engine's output, so a seed gives the same signs everywhere.
std::vector<float> random_signs(std::mt19937 &engine, int64_t count) {
  std::vector<float> signs(count);
  for (float &sign : signs) {
    sign = (engine() & 1) != 0 ? -1 : 1;
  }
  return signs;
}

// y^T = U^T (signs * x) / length for each row. Dividing first keeps every sum finite.
void rotate_rows(Backend &backend, Job &job, const Matrix &x, std::vector<float> signs,
                 const Matrix &y) {
  for (float &sign : signs) {
    sign /= static_cast<float>(x.columns);
  }
  auto *before = scratch_array<float>(job, x.columns);
  job.copy(before, signs.data(), x.columns * int64_t{sizeof(float)});
  backend.transforms().apply({.x = x, .y = y.transposed(), .transposed = true, .before = before},
                             job.stream());
}

// U_n^T diag(sv) W diag(su) U_k / (n * k), dense, in device memory.
const float *rotate(Backend &backend, Job &job, const Matrix &weight, const std::vector<float> &su,
                    const std::vector<float> &sv) {
  const int64_t n = weight.rows;
  const int64_t k = weight.columns;
  // The copy of the weights has been read by the time that the result takes its place.
  Matrix copy = weight;
  copy.data = job.scratch(std::max(weight.extent_bytes(), n * k * int64_t{sizeof(float)}));
  job.await(weight.data);
  job.copy(copy.data, weight.data, weight.extent_bytes());
  const Matrix columns = dense_matrix(scratch_array<float>(job, n * k), DType::kFloat32, k, n);
  rotate_rows(backend, job, copy, su, columns);
  rotate_rows(backend, job, columns, sv, dense_matrix(copy.data, DType::kFloat32, n, k));
  return static_cast<const float *>(copy.data);
}

// The mean squared error of some evenly spread runs of eight values.
class Sample {
 public:
  Sample(Job &job, const e8p::RoundingTask &whole) : job_(job), task_(whole) {
    constexpr int64_t kMostRuns = 8192;
    task_.step = ceil_div(whole.count, kMostRuns) | 1;  // odd, to meet every column
    task_.count = ceil_div(whole.count, task_.step);
    task_.errors = scratch_array<double>(job, task_.count);
  }

  // At a scale of 0, this is the values' mean square.
  double error_at(double scale) {
    task_.scale = static_cast<float>(scale);
    job_.quantizer().round_to_codebook(task_);
    std::vector<double> errors(task_.count);
    job_.copy(errors.data(), task_.errors, task_.count * int64_t{sizeof(double)});
    return std::reduce(errors.begin(), errors.end()) /
           static_cast<double>(task_.count * e8p::kColumns);
  }

 private:
  Job &job_;
  e8p::RoundingTask task_;
};

// Moves to the better neighbour, in steps that halve. For Gaussian values the best scale is close
// to their deviation; this reaches from half of that to twice, and ends within 1%.
double best_scale(Sample &sample, double deviation) {
  constexpr int kSteps = 6;
  double best = deviation;
  double least_error = sample.error_at(best);
  for (int step = 1; step <= kSteps; ++step) {
    const double ratio = std::exp2(std::exp2(-step));
    for (const double scale : {best * ratio, best / ratio}) {
      if (const double error = sample.error_at(scale); error < least_error) {
        least_error = error;
        best = scale;
      }
    }
  }
  return best;
}

[[noreturn]] void refuse_weight(Job &job, Matrix weight) {
  weight.data = const_cast<void *>(job.on_host(weight.data, weight.extent_bytes()));
  for (int64_t row = 0; row < weight.rows; ++row) {
    for (int64_t column = 0; column < weight.columns; ++column) {
      const float value = weight.load(row, column);
      require(std::isfinite(value), "weight[", row, ", ", column, "] is ", value,
              ", but must be finite");
    }
  }
  fail(QK_INVALID_ARGUMENT, "weight is too large for a float32 scale");
}

Tensor vector_tensor(const char *name, float *values, int64_t count) {
  return {name, values, DType::kFloat32, 1, {count}, {1}};
}

}  // namespace

Weights quantize_layer(const std::shared_ptr<Backend> &backend, Job &job,
                       const QuantizeRequest &request, const Matrix &weight) {
  const int64_t n = weight.rows;
  const int64_t k = weight.columns;
  e8p::RoundingTask task;
  task.residual = residual_of(codebook_format(request.codebook, request.bits), 0);
  require(request.group_size == 0, "group_size is ", request.group_size,
          ", but a codebook has no groups");
  require(!request.asymmetric, "asymmetric is 1, but a codebook has no zero points");
  require(request.scale_type == DType::kNone, "scale_type is ", request.scale_type,
          ", but must be 0 with a codebook, whose scales are float32");
  require_codebook_shape(n, k, true);

  std::mt19937 engine(request.seed);
  std::vector<float> su = random_signs(engine, k);
  std::vector<float> sv = random_signs(engine, n);
  task.values = rotate(*backend, job, weight, su, sv);
  task.count = n * k / e8p::kColumns;
  task.entries = scratch_array<e8p::Entry>(job, task.count);

  // One weight that is not finite reaches every value, so the sample shows it.
  Sample sample(job, task);
  task.scale = static_cast<float>(best_scale(sample, std::sqrt(sample.error_at(0))));
  float layer_scale = task.scale * static_cast<float>(n * k);
  if (!std::isfinite(layer_scale)) {
    refuse_weight(job, weight);
  }
  job.quantizer().round_to_codebook(task);

  Part part;
  part.tensors.add(
      as_tensor("codes", dense_matrix(task.entries, DType::kInt32, n, k / e8p::kColumns)));
  part.tensors.add(vector_tensor("SU", su.data(), k));
  part.tensors.add(vector_tensor("SV", sv.data(), n));
  part.tensors.add(vector_tensor("Wscale", &layer_scale, 1));
  return pack_weights(backend, job,
                      {.layout = QK_LAYOUT_QUIP,
                       .parts = {part},
                       .placement = request.placement,
                       .codebook = request.codebook});
}

}  // namespace qk
