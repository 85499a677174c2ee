#include "lib/cuda/cuda_backend.h"

#include <utility>

#include "lib/core/error.h"
#include "lib/cuda/discovery.h"
#include "lib/cuda/job.h"
#include "lib/cuda/kernel_table.h"
#include "lib/cuda/pool.h"
#include "lib/cuda/product.h"
#include "lib/cuda/runtime.h"

namespace qk::cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  // With the device current.
  CudaBackend(DeviceDescription device, const Options &options)
      : device_(std::move(device)),
        limits_(load_kernels(device_.index)),
        pool_(device_.index),
        planner_(options.planner ? options.planner : plan_product),
        dependent_launch_(options.dependent_launch && limits_.has_clusters) {}

  [[nodiscard]] const DeviceDescription &device() const override { return device_; }

  void *allocate(int64_t bytes) override {
    const BlockingScope scope(device_.index);
    void *memory = nullptr;
    check(cudaMalloc(&memory, bytes), concat("allocating ", bytes, " bytes").c_str());
    return memory;
  }

  void release(void *memory) override {
    const BlockingScope scope(device_.index);
    check(cudaFree(memory), "freeing memory");
  }

  void copy(void *destination, const void *source, int64_t bytes, qk_stream stream) override {
    const BlockingScope scope(device_.index);
    check(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, stream), "copying");
  }

  qk_stream create_stream() override {
    const BlockingScope scope(device_.index);
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
    return stream;
  }

  void destroy_stream(qk_stream stream) override {
    const BlockingScope scope(device_.index);
    check(cudaStreamDestroy(stream), "destroying a stream");
  }

  void synchronize(qk_stream stream) override {
    const BlockingScope scope(device_.index);
    wait_for_stream(stream);
  }

  void require_addressable(const void *memory, const char *name) const override {
    const DeviceScope scope(device_.index);
    const cudaPointerAttributes where = attributes_of(memory);
    require(where.type != cudaMemoryTypeDevice || where.device == device_.index, name,
            " is in the memory of CUDA device ", where.device, ", but this context is on device ",
            device_.index);
    require(where.type != cudaMemoryTypeUnregistered && where.devicePointer == memory, name,
            " is in host memory, at ", memory,
            ", but a CUDA context needs device, managed or pinned memory");
  }

  std::unique_ptr<Job> start_job(qk_stream callers_stream) override {
    return cuda::start_job(device_.index, pool_, callers_stream);
  }

  [[nodiscard]] int64_t payload_bytes(const WeightFormat &format) const override {
    return TileLayout(format).payload_bytes();
  }

  [[nodiscard]] int64_t max_workspace_bytes(const WeightFormat &format,
                                            int64_t max_m) const override {
    return workspace_bound(format, max_m);
  }

  [[nodiscard]] GemmSummary summarize(const PackedWeights &weights,
                                      const GemmCall &call) const override {
    const Problem problem = problem_of(weights, call);
    const Plan plan = planner_(limits_, problem);
    const int64_t launches = ceil_div(problem.m, plan.slice_rows) * (plan.stages_x() ? 2 : 1);
    return {describe(problem, plan), static_cast<int>(std::min<int64_t>(launches, INT32_MAX)),
            plan.workspace_bytes()};
  }

  void gemm(const PackedWeights &weights, const GemmCall &given, qk_stream stream) override {
    const Plan plan = planner_(limits_, problem_of(weights, given));
    const int64_t needed = plan.workspace_bytes();
    require(given.workspace == nullptr || given.workspace_bytes >= needed, "workspace_size is ",
            given.workspace_bytes, ", but this call needs ", needed,
            " bytes; ask qk_plan_gemm or qk_query_sizes");
    const DeviceScope scope(device_.index);
    GemmCall call = given;
    Pool::Buffer pooled;
    if (needed > 0 && call.workspace == nullptr) {
      pooled = pool_.allocate(needed, stream);
      call.workspace = pooled.get();
    }
    enqueue_product(weights, call, plan, dependent_launch_, stream);
  }

  void dequantize(const PackedWeights &weights, const Matrix &out, qk_stream stream) override {
    const DeviceScope scope(device_.index);
    enqueue_unpack(weights, out, stream);
  }

 private:
  DeviceDescription device_;
  DeviceLimits limits_;
  Pool pool_;
  decltype(Options::planner) planner_;
  bool dependent_launch_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Options &options) {
  DeviceDescription device = find_device(options.device);
  const BlockingScope scope(options.device);
  return std::make_unique<CudaBackend>(std::move(device), options);
}

}  // namespace qk::cuda
