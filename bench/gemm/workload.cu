#include <algorithm>
#include <chrono>
#include <cmath>
#include <string>

#include "bench/gemm/checkpoint.cuh"
#include "bench/gemm/workload.h"
#include "bench/timing.h"
#include "lib/core/matrix.h"

namespace qk::bench {
namespace {

constexpr int kSamples = 2048;
constexpr double kNormEps = 1e-5;

__device__ double sum_over_warp(double value) {
  for (int distance = warpSize / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(~0U, value, distance);
  }
  return value;
}

// By a warp.
__device__ double exact_sum(Matrix w, int64_t output, Matrix x, int64_t row, Matrix gain) {
  double sum = 0;
  double squares = 0;
  for (int64_t input = threadIdx.x; input < x.columns; input += warpSize) {
    const double value = x.load(row, input);
    sum += w.load(output, input) * value * (gain.data != nullptr ? gain.load(0, input) : 1);
    squares += value * value;
  }
  const double mean_square = sum_over_warp(squares) / static_cast<double>(x.columns);
  return sum_over_warp(sum) / (gain.data != nullptr ? sqrt(mean_square + kNormEps) : 1);
}

// A warp recomputes one random output in double precision. `w` has a row for each column of y, or
// two if it is gated.
__global__ void sample_outputs(Matrix w, Matrix x, Matrix gain, Matrix addend, Matrix y,
                               double2 *expected_and_found) {
  const auto output = static_cast<int64_t>(static_cast<double>(uniform(blockIdx.x, 8)) * y.columns);
  const auto row = static_cast<int64_t>(static_cast<double>(uniform(blockIdx.x, 9)) * y.rows);
  double sum = exact_sum(w, output, x, row, gain);
  if (w.rows > y.columns) {
    sum *= exact_sum(w, y.columns + output, x, row, gain) / (1 + exp(-sum));
  }
  if (threadIdx.x == 0) {
    sum += addend.data != nullptr ? addend.load(row, output) : 0;
    expected_and_found[blockIdx.x] = {sum, y.load(row, output)};
  }
}

double promised_error(qk_dtype type) {
  return type == QK_FLOAT32 ? 1e-5 : (type == QK_FLOAT16 ? 1e-3 : 5e-3);
}

}  // namespace

Workload::Workload(qk_context *context, const Options &options, Shape shape, int bits,
                   const ggml::Type *ggml_type)
    : context_(context),
      options_(options),
      shape_(shape),
      bits_(bits),
      ggml_type_(ggml_type),
      inputs_(options.transposed ? shape.n : shape.k),
      outputs_(options.transposed ? shape.k : shape.n / (options.gated ? 2 : 1)),
      x_(options_, DType{options.type}, inputs_),
      y_(allocate(std::ranges::max(options.batches) * outputs_ * size_of(DType{options.type}))),
      addend_(options.addend ? random_array(DType{options.type},
                                            std::ranges::max(options.batches) * outputs_, -1, 1, 3)
                             : DeviceMemory(nullptr, cudaFree)),
      gain_(options.norm ? random_array(DType{options.type}, inputs_, 0.2F, 0.8F, 7)
                         : DeviceMemory(nullptr, cudaFree)),
      workspace_(allocate(options.own_workspace ? kWorkspaceBytes : 0)),
      floats_(allocate(shape.n * shape.k * int64_t{sizeof(float)})) {
  const Checkpoint checkpoint(options, shape, bits, ggml_type);
  bare_bytes_ = checkpoint.bare_bytes();
  for (int copy = copies_to_rotate(bare_bytes_); copy > 0; --copy) {
    copies_.emplace_back(checkpoint.pack(context), qk_destroy_weights);
  }
  dequantize(0, floats_.get(), QK_FLOAT32, nullptr);
}

double Workload::time(int64_t m) const {
  const qk_gemm_args args = arguments(m);
  check(cudaMemset(y_.get(), 0xff, m * outputs_ * size_of(DType{options_.type})));  // NaN
  const double microseconds = x_.time_reader(
      m, copies(), [&](int copy, cudaStream_t stream) { multiply(copy, args, stream); });
  check_result(args);
  return microseconds;
}

void Workload::multiply(int copy, const qk_gemm_args &args, qk_stream stream) const {
  check_status(qk_gemm(copies_[copy].get(), &args, stream));
}

double Workload::time_dequantizing() const {
  const int64_t bytes = 2 * shape_.n * shape_.k;
  const int outputs = copies_to_rotate(bytes);
  const DeviceMemory out = allocate(outputs * bytes);
  const double microseconds = time_calls(
      static_cast<int>(copies_.size()), options_.milliseconds, [&](int copy, cudaStream_t stream) {
        dequantize(copy, static_cast<char *>(out.get()) + copy % outputs * bytes, QK_FLOAT16,
                   stream);
      });
  const qk_gemm_args args = arguments(1);
  multiply(0, args, nullptr);
  check_result(args, out.get(), DType::kFloat16);
  return microseconds;
}

qk_gemm_plan Workload::plan(int64_t m) const {
  const qk_gemm_args args = arguments(m);
  qk_gemm_plan plan{.struct_size = sizeof plan};
  check_status(qk_plan_gemm(copies_.front().get(), &args, &plan));
  return plan;
}

double Workload::time_packing() const {
  Checkpoint checkpoint(options_, shape_, bits_, ggml_type_);
  checkpoint.move_to_host();
  const auto start = std::chrono::steady_clock::now();
  const Weights weights(checkpoint.pack(context_), qk_destroy_weights);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double Workload::size_ratio() const {
  int64_t size = 0;
  check_status(qk_get_block(copies_.front().get(), nullptr, &size));
  return static_cast<double>(size) / static_cast<double>(bare_bytes_);
}

qk_gemm_args Workload::arguments(int64_t m) const {
  return {.struct_size = sizeof(qk_gemm_args),
          .x_type = options_.type,
          .m = m,
          .x = x_.data(),
          .y = y_.get(),
          .addend = addend_.get(),
          .workspace = workspace_.get(),
          .workspace_size = options_.own_workspace ? kWorkspaceBytes : 0,
          .flags = options_.transposed ? uint64_t{QK_GEMM_TRANSPOSED} : 0,
          .norm_gain = gain_.get(),
          .norm_eps = options_.norm ? kNormEps : 0,
          .activation = options_.gated ? QK_ACTIVATION_SILU : 0,
          .x_precision = options_.x_precision};
}

void Workload::dequantize(int copy, void *out, qk_dtype type, qk_stream stream) const {
  const qk_tensor tensor{sizeof tensor, type, "out", out, 2, {shape_.n, shape_.k}, {}};
  check_status(qk_dequantize(copies_[copy].get(), &tensor, stream));
}

void Workload::check_result(const qk_gemm_args &args, void *weights, DType weights_type) const {
  const int64_t m = args.m;
  const auto type = DType{options_.type};
  const Matrix w = options_.transposed
                       ? Matrix{weights, weights_type, shape_.k, shape_.n, 1, shape_.k}
                       : dense_matrix(weights, weights_type, shape_.n, shape_.k);
  const auto matrix = [&](const void *data, int64_t columns) {
    return dense_matrix(const_cast<void *>(data), type, m, columns);
  };
  const DeviceMemory on_device = allocate(kSamples * sizeof(double2));
  sample_outputs<<<kSamples, 32>>>(w, matrix(args.x, inputs_), matrix(args.norm_gain, inputs_),
                                   matrix(args.addend, outputs_), matrix(args.y, outputs_),
                                   static_cast<double2 *>(on_device.get()));
  check(cudaGetLastError());
  std::vector<double2> samples(kSamples);
  check(cudaMemcpy(samples.data(), on_device.get(), kSamples * sizeof(double2), cudaMemcpyDefault));
  double error = 0;
  double size = 0;
  for (const auto [expected, found] : samples) {
    error = std::hypot(error, found - expected);
    size = std::hypot(size, expected);
  }
  const double allowed =
      std::max({promised_error(options_.type), promised_error(static_cast<qk_dtype>(weights_type)),
                rounded_x_error(plan(m).x_precision) * (options_.gated ? 2 : 1)});
  if (!(error < size * allowed)) {
    throw std::runtime_error(std::string(plan(m).kernel) + " is wrong at m = " + std::to_string(m) +
                             ": the relative error is " + std::to_string(error / size));
  }
}

}  // namespace qk::bench
