#include "lib/ops/context.h"

#include "lib/core/error.h"
#include "lib/cpu/cpu_backend.h"
#include "lib/cuda/cuda_backend.h"
#include "lib/ops/operands.h"

namespace qk {
namespace {

cpu::Threads read_threads(const qk_context_options &options) {
  constexpr int kMaxThreads = 1024;
  constexpr int64_t kMaxSpin = 1'000'000;
  const int64_t spin = options.cpu_spin_microseconds;
  require(options.cpu_threads >= 0 && options.cpu_threads <= kMaxThreads, "cpu_threads is ",
          options.cpu_threads, ", but must be from 0 to ", kMaxThreads);
  require(spin >= QK_NO_SPIN && spin <= kMaxSpin, "cpu_spin_microseconds is ", spin,
          ", but must be QK_NO_SPIN, or from 0 to ", kMaxSpin);
  require(options.cpu_parallel_for != nullptr || options.cpu_parallel_user == nullptr,
          "cpu_parallel_user is given, but cpu_parallel_for is NULL");
  cpu::Threads threads{.count = options.cpu_threads,
                       .parallel_for = options.cpu_parallel_for,
                       .user = options.cpu_parallel_user};
  if (spin != 0) {
    threads.spin = std::chrono::microseconds(spin == QK_NO_SPIN ? 0 : spin);
  }
  return threads;
}

}  // namespace

std::shared_ptr<Backend> open_device(const qk_context_options &options) {
  const qk_device_type type = options.device_type;
  require(type == QK_DEVICE_AUTO || type == QK_DEVICE_CPU || type == QK_DEVICE_CUDA,
          "device_type is ", type, ", but must be QK_DEVICE_AUTO, QK_DEVICE_CPU or QK_DEVICE_CUDA");
  require(options.device_index >= 0, "device_index is ", options.device_index,
          ", but must not be negative");
  const cpu::Threads threads = read_threads(options);
  require(options.cublas_min_m >= 0, "cublas_min_m is ", options.cublas_min_m,
          ", but must not be negative");
  require_flags(options.flags, QK_CONTEXT_NO_DEPENDENT_LAUNCH | QK_CONTEXT_BATCH_INVARIANT,
                "QK_CONTEXT_*");
  const bool batch_invariant = (options.flags & QK_CONTEXT_BATCH_INVARIANT) != 0;
  require(!batch_invariant || options.cublas_min_m == 0, "cublas_min_m is ", options.cublas_min_m,
          ", but must be 0 in a batch-invariant context, since cuBLAS chooses its sums by m");

  if (type == QK_DEVICE_CUDA || (type == QK_DEVICE_AUTO && cuda::machine_has_gpu())) {
    const bool dependent_launch = (options.flags & QK_CONTEXT_NO_DEPENDENT_LAUNCH) == 0;
    return cuda::make_backend({.device = options.device_index,
                               .dependent_launch = dependent_launch,
                               .cublas_min_m = options.cublas_min_m,
                               .batch_invariant = batch_invariant});
  }
  require(options.device_index == 0, "device_index is ", options.device_index,
          ", but this context would run on the CPU, whose index is 0");
  return cpu::make_backend({.threads = threads, .batch_invariant = batch_invariant});
}

}  // namespace qk
