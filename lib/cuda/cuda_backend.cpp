#include "lib/cuda/cuda_backend.h"

#include <optional>
#include <utility>

#include "lib/core/error.h"
#include "lib/core/formats/codebook.h"
#include "lib/cuda/embedding/bags.h"
#include "lib/cuda/experts/mixtures.h"
#include "lib/cuda/gemm/products.h"
#include "lib/cuda/hadamard.h"
#include "lib/cuda/job.h"
#include "lib/cuda/kernel_table.h"
#include "lib/cuda/runtime/discovery.h"
#include "lib/cuda/runtime/pointer_check.h"
#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {
namespace {

Device open_device(int index, const Options &options) {
  DeviceLimits limits = query_limits(index);
  limits.has_wgmma = limits.has_wgmma && options.wgmma;
  return {index, limits, options.dependent_launch && limits.has_clusters,
          Pool(index, kLayerChunkBudget + CudaProducts::usual_workspace_bytes(options))};
}

class CudaBackend final : public Backend {
 public:
  // Within a BlockingScope.
  CudaBackend(DeviceDescription description, const Options &options)
      : description_(std::move(description)),
        device_(open_device(description_.index, options)),
        products_(device_, options),
        transforms_(device_, options.batch_invariant),
        mixtures_(device_, options) {}

  ~CudaBackend() override {
    try {
      closing_scope_.emplace(device_.index);
    } catch (const std::exception &) {
      products_.abandon_cublas();
    }
  }
  CudaBackend(const CudaBackend &) = delete;
  CudaBackend &operator=(const CudaBackend &) = delete;

  [[nodiscard]] const DeviceDescription &device() const override { return description_; }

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
    device_.faults.note_idle(stream);
  }

  void report_faults(qk_stream stream) override { device_.faults.report(stream); }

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
    loan->buffer = device_.pool.allocate(bytes, stream);
    return {loan, loan->buffer.get()};
  }

  void require_addressable(const void *memory, const char *name, qk_stream stream) const override {
    cuda::require_addressable(device_.index, memory, name, stream);
  }

  std::unique_ptr<Job> start_job(qk_stream callers_stream) override {
    return cuda::start_job(device_.index, device_.pool, callers_stream);
  }

  [[nodiscard]] Products &products() const override { return products_; }
  [[nodiscard]] Transforms &transforms() const override { return transforms_; }
  [[nodiscard]] EmbeddingBags &bags() const override { return bags_; }
  [[nodiscard]] Mixtures &mixtures() const override { return mixtures_; }

 private:
  std::optional<BlockingScope> closing_scope_;  // first, so that the rest is destroyed within it
  DeviceDescription description_;
  Device device_;
  mutable CudaProducts products_;
  mutable CudaTransforms transforms_;
  mutable CudaBags bags_{device_};
  mutable CudaMixtures mixtures_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Options &options) {
  DeviceDescription device = find_device(options.device);
  const BlockingScope scope(options.device);
  return std::make_unique<CudaBackend>(std::move(device), options);
}

}  // namespace qk::cuda
