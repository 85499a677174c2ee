// Times a decoder layer of Llama 3 8B: four fused products, each of which reads what the one before
// wrote, and four small kernels of the ordinary kind in place of attention.

#include <algorithm>
#include <iomanip>
#include <iostream>

#include "bench/gemm/workload.h"
#include "lib/api/handles.h"
#include "lib/core/matrix.h"
#include "lib/cuda/cuda_backend.h"

namespace qk::bench {
namespace {

constexpr int64_t kHidden = 4096;
constexpr int64_t kQkv = 6144;
constexpr int64_t kWidth = 14336;
constexpr int kSmallKernels = 4;
constexpr int kThreads = 256;

// The grid is (columns of `to` / kThreads, rows).
__global__ void halve(Matrix from, Matrix to) {
  const int64_t column = blockIdx.x * kThreads + threadIdx.x;
  to.store(blockIdx.y, column, from.load(blockIdx.y, column) / 2);
}

Options with(Options options, bool norm, bool gated) {
  options.norm = norm;
  options.gated = gated;
  return options;
}

class DecoderLayer {
 public:
  DecoderLayer(qk_context *context, const Options &options, int bits)
      : options_(options),
        qkv_(context, with(options, true, false), {kQkv, kHidden}, bits),
        output_(context, options, {kHidden, kHidden}, bits),
        gate_up_(context, with(options, true, true), {2 * kWidth, kHidden}, bits),
        down_(context, options, {kHidden, kWidth}, bits) {}

  // Median microseconds. A layer's result is the next one's input.
  [[nodiscard]] double time(int64_t m) const {
    qk_gemm_args qkv = qkv_.arguments(m);
    qk_gemm_args output = output_.arguments(m);
    qk_gemm_args gate_up = gate_up_.arguments(m);
    qk_gemm_args down = down_.arguments(m);
    output.addend = qkv.x;  // the first input, so that values do not grow from layer to layer
    gate_up.x = down.addend = output.y;
    down.x = gate_up.y;
    check(cudaMemcpy(down.y, qkv.x, m * kHidden * size_of(type()), cudaMemcpyDefault));
    qkv.x = down.y;

    const double microseconds =
        time_calls(output_.copies(), options_.milliseconds, [&](int copy, cudaStream_t stream) {
          qkv_.multiply(copy % qkv_.copies(), qkv, stream);
          attend(dense_matrix(qkv.y, type(), m, kQkv),
                 dense_matrix(const_cast<void *>(output.x), type(), m, kHidden), stream);
          output_.multiply(copy, output, stream);
          gate_up_.multiply(copy % gate_up_.copies(), gate_up, stream);
          down_.multiply(copy % down_.copies(), down, stream);
        });
    output_.check_result(output);
    gate_up_.check_result(gate_up);
    down_.check_result(down);
    qkv_.multiply(0, qkv, nullptr);  // since down has overwritten its input
    qkv_.check_result(qkv);
    return microseconds;
  }

 private:
  [[nodiscard]] DType type() const { return DType{options_.type}; }

  static void attend(const Matrix &qkv, const Matrix &out, cudaStream_t stream) {
    for (int i = 0; i < kSmallKernels; ++i) {
      halve<<<dim3(kHidden / kThreads, out.rows), kThreads, 0, stream>>>(i == 0 ? qkv : out, out);
    }
    check(cudaGetLastError());
  }

  const Options &options_;
  Workload qkv_;
  Workload output_;
  Workload gate_up_;
  Workload down_;
};

void run(const Options &options) {
  qk_context context{cuda::make_backend({.dependent_launch = options.dependent_launch,
                                         .batch_invariant = options.invariant,
                                         .wgmma = options.wgmma})};
  std::cout << "card,bits,m,us\n" << std::fixed << std::setprecision(2);
  for (const int64_t bits : options.widths) {
    const DecoderLayer layer(&context, options, static_cast<int>(bits));
    for (const int64_t m : options.batches) {
      std::cout << context.backend->device().name << ',' << bits << ',' << m << ',' << layer.time(m)
                << '\n';
    }
  }
}

}  // namespace
}  // namespace qk::bench

int main(int argc, char **argv) { return qk::bench::run_program(argc, argv, qk::bench::run); }
