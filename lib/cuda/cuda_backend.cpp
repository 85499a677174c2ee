#include "lib/cuda/cuda_backend.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <utility>
#include <vector>

#include "lib/core/error.h"
#include "lib/core/formats/codebook.h"
#include "lib/cuda/embedding/bags.h"
#include "lib/cuda/gemm/cublas_plan.h"
#include "lib/cuda/gemm/planner.h"
#include "lib/cuda/gemm/transposed_plan.h"
#include "lib/cuda/hadamard.h"
#include "lib/cuda/job.h"
#include "lib/cuda/kernel_table.h"
#include "lib/cuda/runtime/discovery.h"
#include "lib/cuda/runtime/fault_records.h"
#include "lib/cuda/runtime/pointer_check.h"
#include "lib/cuda/runtime/pool.h"
#include "lib/cuda/runtime/runtime.h"
#include "lib/cuda/weights/dequantize.h"

namespace qk::cuda {
namespace {

DeviceLimits usable_limits(int device, const Options &options) {
  DeviceLimits limits = query_limits(device);
  limits.has_wgmma = limits.has_wgmma && options.wgmma;
  return limits;
}

class CudaBackend final : public Backend {
 public:
  // Within a BlockingScope.
  CudaBackend(DeviceDescription device, const Options &options)
      : device_(std::move(device)),
        constraints_{usable_limits(device_.index, options), options.cublas_min_m,
                     options.forced_tiling},
        pool_(device_.index,
              kLayerChunkBudget + (options.cublas_min_m > 0 ? CublasPlan::kMaxWorkspace
                                                            : 2 * TransposedPlan::kBudget)),
        dependent_launch_(options.dependent_launch && constraints_.device.has_clusters),
        cublas_(options.cublas_min_m > 0 ? std::make_unique<Cublas>() : nullptr),
        transforms_(*cuda::start_job(device_.index, pool_, nullptr), constraints_.device.sm_count,
                    dependent_launch_) {
    load_shared_kernels(constraints_.device);
    load_embedding_kernels();
  }

  ~CudaBackend() override {
    try {
      closing_scope_.emplace(device_.index);
    } catch (const std::exception &) {
      // CUDA has shut down or failed. It refuses what follows, but cuBLAS might crash.
      [[maybe_unused]] const Cublas *abandoned = cublas_.release();
    }
  }
  CudaBackend(const CudaBackend &) = delete;
  CudaBackend &operator=(const CudaBackend &) = delete;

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
    enqueue_copy(destination, source, bytes, stream);
  }

  qk_stream create_stream() override {
    const BlockingScope scope(device_.index);
    return cuda::create_stream();
  }

  void destroy_stream(qk_stream stream) override {
    const BlockingScope scope(device_.index);
    check(cudaStreamDestroy(stream), "destroying a stream");
  }

  void wait(qk_stream stream) override {
    const BlockingScope scope(device_.index);
    wait_for_stream(stream);
    faults_.note_idle(stream);
  }

  void report_faults(qk_stream stream) override { faults_.report(stream); }

  [[nodiscard]] bool is_capturing(qk_stream stream) const override {
    return cuda::is_capturing(stream);
  }

  Temporary lend(int64_t bytes, qk_stream stream) override {
    // The device stays current until the memory has been given back.
    struct Loan {
      DeviceScope scope;
      Pool::Buffer buffer;
      explicit Loan(int device) : scope(device) {}
    };
    const auto loan = std::make_shared<Loan>(device_.index);
    loan->buffer = pool_.allocate(bytes, stream);
    return {loan, loan->buffer.get()};
  }

  void require_addressable(const void *memory, const char *name, qk_stream stream) const override {
    cuda::require_addressable(device_.index, memory, name, stream);
  }

  std::unique_ptr<Job> start_job(qk_stream callers_stream) override {
    return cuda::start_job(device_.index, pool_, callers_stream);
  }

  void prepare(FormatId format, qk_stream stream) override {
    std::atomic<bool> &loaded = loaded_formats_[static_cast<int>(format)];
    if (loaded) {
      return;
    }
    const BlockingScope scope(device_.index);
    require(stream == nullptr || !is_capturing(stream),
            "stream is capturing a graph, but this context has yet to load its ",
            traits_of(format).name, " kernels, which may wait for the device; pack or attach any ",
            "weights of that format before the capture");
    load_format_kernels(constraints_.device,
                        format);  // threads that meet here only repeat each other
    loaded = true;
  }

  [[nodiscard]] int64_t payload_bytes(const WeightFormat &format) const override {
    return TileLayout(format).payload_bytes();
  }

  [[nodiscard]] int64_t max_workspace_bytes(const WeightFormat &format,
                                            int64_t max_m) const override {
    return workspace_bound(constraints_, format, max_m);
  }

  [[nodiscard]] GemmSummary summarize(const PackedWeights &weights,
                                      const GemmCall &call) const override {
    return plan_product(constraints_, problem_of(weights.format, call))->summary;
  }

  void gemm(const PackedWeights &weights, const GemmCall &given, qk_stream stream) override {
    const DeviceScope scope(device_.index);
    GemmCall call = given;
    const auto plan = plan_product(constraints_, problem_of(weights.format, call));
    const Pool::Buffer pooled = provide_workspace(call, plan->summary.workspace_bytes, stream);
    plan->enqueue(weights, call, {stream, dependent_launch_, cublas_.get()});
  }

  void dequantize(const PackedWeights &weights, const Matrix &out, qk_stream stream) override {
    const DeviceScope scope(device_.index);
    enqueue_dequantize(weights, out, stream);
  }

  void gather_rows(const PackedWeights &weights, const GatherCall &given,
                   qk_stream stream) override {
    const DeviceScope scope(device_.index);
    GatherCall call = given;
    if (call.fault == nullptr) {
      call.fault = faults_.record_for(stream);
    }
    enqueue_gather(weights, call, stream);
  }

  void transform(const hadamard::Transform &call, qk_stream stream) override {
    const DeviceScope scope(device_.index);
    transforms_.enqueue(call, stream);
  }

  [[nodiscard]] int64_t max_bag_workspace_bytes(int64_t index_count, int dim) const override {
    return bag_workspace_bound(index_count, dim);
  }

  void embedding_bag(const BagCall &given, qk_stream stream) override {
    const DeviceScope scope(device_.index);
    BagCall call = given;
    if (call.fault == nullptr) {
      call.fault = faults_.record_for(stream);
    }
    const BagPlan plan = plan_bags(constraints_.device.sm_count, call);
    const Pool::Buffer pooled =
        provide_workspace(call, plan.workspace_bytes(), stream, "qk_query_bag_workspace");
    enqueue_bags(call, plan, dependent_launch_, stream);
  }

 private:
  // Checks the caller's workspace or, if there is none, lends the call one from the pool.
  template <typename Call>
  Pool::Buffer provide_workspace(Call &call, int64_t needed, cudaStream_t stream,
                                 const char *query = kGemmWorkspaceQuery) const {
    if (call.workspace != nullptr || needed == 0) {
      require_workspace_bytes(call.workspace_bytes, needed, query);
      return nullptr;
    }
    Pool::Buffer pooled = pool_.allocate(needed, stream);
    call.workspace = pooled.get();
    return pooled;
  }

  std::optional<BlockingScope> closing_scope_;  // first, so that the rest is destroyed within it
  DeviceDescription device_;
  Constraints constraints_;
  std::vector<std::atomic<bool>> loaded_formats_ =
      std::vector<std::atomic<bool>>(all_formats().size());
  Pool pool_;
  bool dependent_launch_;
  std::unique_ptr<Cublas> cublas_;
  FaultRecords faults_;  // after the pool: destroying it waits for the work that uses the pool
  Transforms transforms_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Options &options) {
  DeviceDescription device = find_device(options.device);
  const BlockingScope scope(options.device);
  return std::make_unique<CudaBackend>(std::move(device), options);
}

}  // namespace qk::cuda
