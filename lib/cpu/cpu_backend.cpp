#include "lib/cpu/cpu_backend.h"

#include "lib/core/error.h"
#include "lib/cpu/cpu_job.h"
#include "lib/cpu/embedding/bags.h"
#include "lib/cpu/experts/mixtures.h"
#include "lib/cpu/fusion.h"
#include "lib/cpu/gemm.h"
#include "lib/cpu/hadamard.h"
#include "lib/cpu/host_memory.h"
#include "lib/cpu/on_threads.h"
#include "lib/cpu/processor.h"
#include "lib/cpu/unpacking.h"

namespace qk::cpu {
namespace {

class CpuProducts final : public OnThreads<Products> {
 public:
  CpuProducts(ThreadPool &pool, const KernelSet &kernels, bool batch_invariant)
      : OnThreads(pool, kernels),
        // Callers on other CPUs may multiply at once, each on its own thread.
        multiplier_(pool, kernels, batch_invariant, std::max(pool.threads(), usable_cpus())) {}

  void prepare(FormatId /*format*/, qk_stream /*stream*/) override {}

  [[nodiscard]] int64_t payload_bytes(const WeightFormat &format) const override {
    return Strips::payload_bytes(format);
  }
  [[nodiscard]] int64_t max_workspace_bytes(const WeightFormat &format,
                                            int64_t max_m) const override {
    return max_fusion_workspace_bytes(format, max_m);
  }

  [[nodiscard]] GemmSummary summarize(const PackedWeights &weights,
                                      const GemmCall &call) const override {
    const Method method = multiplier_.plan(weights.format, call).method;
    const char *name = std::array{" direct", " blocked", " int8-x"}[static_cast<int>(method)];
    return {.kernel = concat(kernels_.name, name, call.transposed ? " transposed " : " ",
                             weights.format.traits().name),
            .workspace_bytes = fusion_workspace_bytes(weights.format, call),
            .x_precision = method == Method::kInt8 ? XPrecision::kInt8 : XPrecision::kExact};
  }
  void gemm(const PackedWeights &weights, const GemmCall &call, qk_stream /*stream*/) override {
    run_fused(pool_, kernels_, weights.format, call,
              [&](const GemmCall &plain) { multiplier_.multiply(weights, plain); });
  }

  void dequantize(const PackedWeights &weights, const Matrix &out, qk_stream /*stream*/) override {
    cpu::dequantize(pool_, kernels_.of_format(weights.format.id), weights, out);
  }

  void gather_rows(const PackedWeights &weights, const GatherCall &call,
                   qk_stream /*stream*/) override {
    cpu::gather_rows(pool_, kernels_.of_format(weights.format.id), weights, call);
  }

 private:
  Multiplier multiplier_;
};

struct CpuTransforms final : OnThreads<Transforms> {
  using OnThreads::OnThreads;

  void apply(const hadamard::Transform &call, qk_stream /*stream*/) override {
    transform(pool_, kernels_, call);
  }
};

struct CpuBags final : OnThreads<EmbeddingBags> {
  using OnThreads::OnThreads;

  [[nodiscard]] int64_t max_workspace_bytes(int64_t /*index_count*/, int /*dim*/) const override {
    return 0;
  }
  void pool(const BagCall &call, qk_stream /*stream*/) override {
    embedding_bag(pool_, kernels_, call);
  }
};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const Options &options)
      : kernels_(*kernels_for(options.instructions)),
        pool_(options.threads),
        device_{QK_DEVICE_CPU, 0, pool_.threads(), processor_name()},
        products_(pool_, kernels_, options.batch_invariant) {}

  [[nodiscard]] const DeviceDescription &device() const override { return device_; }

  void *allocate(int64_t bytes) override { return allocate_host(bytes).release(); }
  void release(void *memory) override { FreeHostMemory{}(memory); }
  void copy(void *destination, const void *source, int64_t bytes, qk_stream /*stream*/) override {
    copy_host(destination, source, bytes);
  }

  // Calls are complete when they return, so there is nothing to order or to wait for.
  qk_stream create_stream() override { return nullptr; }
  void destroy_stream(qk_stream /*stream*/) override {}
  void wait(qk_stream /*stream*/) override {}
  void report_faults(qk_stream /*stream*/) override {}
  [[nodiscard]] bool is_capturing(qk_stream /*stream*/) const override { return false; }

  Temporary lend(int64_t bytes, qk_stream /*stream*/) override { return allocate_host(bytes); }

  // Only CUDA could tell its memory from the host's, and a CPU context must not start CUDA.
  void require_addressable(const void * /*memory*/, const char * /*name*/,
                           qk_stream /*stream*/) const override {}

  std::unique_ptr<Job> start_job(qk_stream /*callers_stream*/) override {
    return make_job(pool_, kernels_);
  }

  [[nodiscard]] Products &products() const override { return products_; }
  [[nodiscard]] Transforms &transforms() const override { return transforms_; }
  [[nodiscard]] EmbeddingBags &bags() const override { return bags_; }
  [[nodiscard]] Mixtures &mixtures() const override { return mixtures_; }

 private:
  const KernelSet &kernels_;
  ThreadPool pool_;
  DeviceDescription device_;
  mutable CpuProducts products_;
  mutable CpuTransforms transforms_{pool_, kernels_};
  mutable CpuBags bags_{pool_, kernels_};
  mutable CpuMixtures mixtures_{pool_, kernels_, products_};
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Options &options) {
  return std::make_unique<CpuBackend>(options);
}

}  // namespace qk::cpu
