// How long qk_gemm keeps the calling thread, beside the launch of an empty kernel.
//
// A burst of calls is timed on the host alone. It starts on an idle stream and is too short to fill
// the driver's queue, so no call waits for the GPU. The cases take turns, burst by burst, so that
// a change in the CPU's clock touches all alike.

#include <cuda_runtime.h>
#include <qkernels.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>
#include <functional>
#include <vector>

#include "bench/support.h"

namespace qk::bench {
namespace {

constexpr int64_t kSide = 4096;  // of the weights
constexpr int64_t kMaxRows = 64;
constexpr int kCallsInBurst = 64;
constexpr int kWarmUpBursts = 20;
constexpr int kBursts = 300;

__global__ void empty_kernel() {}

DeviceMemory device_zeros(int64_t halves) {
  DeviceMemory memory = allocate(2 * halves);
  check(cudaMemset(memory.get(), 0, 2 * halves));
  check(cudaDeviceSynchronize());
  return memory;
}

// The host's work does not depend on the values.
Weights zero_weights(qk_context *context) {
  const DeviceMemory zeros = device_zeros(kSide * kSide);
  const qk_tensor floats{.struct_size = sizeof floats,
                         .dtype = QK_FLOAT16,
                         .data = zeros.get(),
                         .rank = 2,
                         .shape = {kSide, kSide}};
  const qk_quantize_args args{
      .struct_size = sizeof args, .bits = 4, .weight = &floats, .group_size = 128};
  qk_weights *weights = nullptr;
  check_status(qk_quantize_weights(context, &args, nullptr, &weights));
  return {weights, qk_destroy_weights};
}

struct Case {
  const char *name;
  std::function<void()> call;
  std::vector<double> microseconds;  // of one call, in each burst

  void time_burst(cudaStream_t stream) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kCallsInBurst; ++i) {
      call();
    }
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    microseconds.push_back(time.count() / kCallsInBurst);
    check(cudaGetLastError());
    check(cudaStreamSynchronize(stream));
  }

  [[nodiscard]] double percentile(int percent) const {
    std::vector<double> sorted(microseconds.begin() + kWarmUpBursts, microseconds.end());
    std::sort(sorted.begin(), sorted.end());
    return sorted[sorted.size() * percent / 100];
  }
};

void run() {
  const Context context = create_context(QK_DEVICE_CUDA);
  qk_context_info info{.struct_size = sizeof info};
  check_status(qk_get_context_info(context.get(), &info));

  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  const Weights weights = zero_weights(context.get());
  const DeviceMemory x = device_zeros(kMaxRows * kSide);
  const DeviceMemory y = device_zeros(kMaxRows * kSide);
  const auto multiply = [&](int64_t m) {
    const qk_gemm_args args{
        .struct_size = sizeof args, .x_type = QK_FLOAT16, .m = m, .x = x.get(), .y = y.get()};
    check_status(qk_gemm(weights.get(), &args, stream));
  };

  std::vector<Case> cases = {{"empty launch", [&] { empty_kernel<<<1, 1, 0, stream>>>(); }, {}},
                             {"qk_gemm, m = 1", [&] { multiply(1); }, {}},
                             {"qk_gemm, m = 64", [&] { multiply(kMaxRows); }, {}}};
  for (int burst = 0; burst < kWarmUpBursts + kBursts; ++burst) {
    for (Case &each : cases) {
      each.time_burst(stream);
    }
  }

  std::printf("%s: microseconds of host time a call\n", info.device_name);
  std::printf("%-16s %8s %8s %8s %12s\n", "", "10%", "median", "90%", "above empty");
  for (const Case &each : cases) {
    std::printf("%-16s %8.2f %8.2f %8.2f %12.2f\n", each.name, each.percentile(10),
                each.percentile(50), each.percentile(90),
                each.percentile(50) - cases.front().percentile(50));
  }
}

}  // namespace
}  // namespace qk::bench

int main() try {
  qk::bench::run();
  return 0;
} catch (const std::exception &error) {
  static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
  return 1;
}
