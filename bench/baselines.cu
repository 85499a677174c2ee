#include <cublas_v2.h>

#include <algorithm>

#include "bench/baselines.h"
#include "bench/input.h"
#include "bench/random.cuh"
#include "bench/timing.h"

namespace qk::bench {
namespace {

constexpr int kReadThreads = 256;
constexpr int kReadsInFlight = 4;

__global__ void read_only(const uint4 *data, int64_t count, uint32_t *sink) {
  const int64_t first = int64_t{blockIdx.x} * kReadThreads * kReadsInFlight + threadIdx.x;
  uint32_t digest = 0;
#pragma unroll
  for (int i = 0; i < kReadsInFlight; ++i) {
    const uint4 words = __ldg(&data[min(first + i * kReadThreads, count - 1)]);
    digest ^= words.x ^ words.y ^ words.z ^ words.w;
  }
  if (digest == 1) {  // almost never, but the compiler must keep the loads
    *sink = digest;
  }
}

void check_cublas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw std::runtime_error(cublasGetStatusString(status));
  }
}

}  // namespace

double time_reading(int64_t bytes, const Options &options) {
  const int64_t count = ceil_div(bytes, sizeof(uint4));
  const int copies = copies_to_rotate(bytes);
  const DeviceMemory data = random_array(DType::kUInt8, copies * count * sizeof(uint4), 0, 256, 5);
  const DeviceMemory sink = allocate(sizeof(uint32_t));
  return time_calls(copies, options.milliseconds, [&](int copy, cudaStream_t stream) {
    read_only<<<ceil_div(count, kReadThreads * kReadsInFlight), kReadThreads, 0, stream>>>(
        static_cast<uint4 *>(data.get()) + copy * count, count,
        static_cast<uint32_t *>(sink.get()));
  });
}

double time_copying(int64_t bytes, const Options &options) {
  const int copies = copies_to_rotate(bytes);
  const int64_t stride = round_up(bytes, 256);
  const DeviceMemory from = random_array(DType::kUInt8, copies * stride, 0, 256, 5);
  const DeviceMemory to = allocate(copies * stride);
  return time_calls(copies, options.milliseconds, [&](int copy, cudaStream_t stream) {
    check(cudaMemcpyAsync(static_cast<char *>(to.get()) + copy * stride,
                          static_cast<char *>(from.get()) + copy * stride, bytes, cudaMemcpyDefault,
                          stream));
  });
}

std::vector<double> time_cublas(Shape shape, const Options &options) {
  constexpr int64_t kWorkspaceBytes = int64_t{32} << 20;  // what cuBLAS asks for on Hopper
  const int64_t n = shape.n;
  const int64_t k = shape.k;
  const int64_t max_m = std::ranges::max(options.batches);
  const int copies = copies_to_rotate(2 * n * k);
  const DeviceMemory weights = random_array(DType::kFloat16, copies * n * k, -0.05F, 0.05F, 6);
  const Input x(options, DType::kFloat16, k);
  const DeviceMemory y = allocate(2 * max_m * n);
  const DeviceMemory workspace = allocate(kWorkspaceBytes);
  cublasHandle_t handle = nullptr;
  check_cublas(cublasCreate(&handle));

  std::vector<double> times;
  for (const int64_t m : options.batches) {
    const auto multiply = [&](int copy, cudaStream_t stream) {
      const float one = 1;
      const float zero = 0;
      check_cublas(cublasSetStream(handle, stream));
      check_cublas(cublasSetWorkspace(handle, workspace.get(), kWorkspaceBytes));
      check_cublas(cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, n, m, k, &one,
                                static_cast<uint16_t *>(weights.get()) + copy * n * k, CUDA_R_16F,
                                k, x.data(), CUDA_R_16F, k, &zero, y.get(), CUDA_R_16F, n,
                                CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    };
    multiply(0, nullptr);  // loads its kernel, which capture would not allow
    times.push_back(x.time_reader(m, copies, multiply));
  }
  check_cublas(cublasDestroy(handle));
  return times;
}

}  // namespace qk::bench
