#include "lib/cuda/job.h"

#include <algorithm>
#include <vector>

#include "kernels/embedding/quantize.h"
#include "kernels/weights/e8p_rounding.h"
#include "lib/core/error.h"
#include "lib/cuda/kernel_table.h"
#include "lib/cuda/weights/packer.h"

namespace qk::cuda {
namespace {

bool host_can_address(const void *memory) {
  const cudaMemoryType type = attributes_of(memory).type;
  return type == cudaMemoryTypeUnregistered || type == cudaMemoryTypeHost;
}

// Points a matrix at a copy on the queue's device, unless it is there already.
Pool::Buffer move_to_device(const Queue &queue, Matrix &matrix) {
  if (queue.is_local(matrix.data)) {
    return nullptr;
  }
  Pool::Buffer buffer = queue.allocate(matrix.extent_bytes());
  queue.copy(buffer.get(), matrix.data, matrix.extent_bytes());
  matrix.data = buffer.get();
  return buffer;
}

class CudaQuantizer final : public Quantizer {
 public:
  explicit CudaQuantizer(const Queue &queue) : queue_(queue) {}

  std::optional<Position> quantize(const QuantizeTask &task) override {
    QuantizeArgs args{task, nullptr};
    const Pool::Buffer weight = move_to_device(queue_, args.task.weight);
    return queue_.run_checking(kernels_of(task.format).quantize, args,
                               task.scales.rows * task.scales.columns, task.weight.columns);
  }

  void round_to_codebook(const e8p::RoundingTask &task) override {
    queue_.launch(rounding_kernel(), task, task.count);
    queue_.finish();
  }

  std::optional<int64_t> quantize_rows(const RowQuantizeTask &task) override {
    embedding::QuantizeArgs args{task, nullptr};
    const Pool::Buffer weight = move_to_device(queue_, args.task.weight);
    const auto bad =
        queue_.run_checking(embedding::quantize_kernel(), args, task.weight.rows * kWarpSize, 1);
    return bad ? std::optional(bad->row) : std::nullopt;
  }

 private:
  const Queue &queue_;
};

class CudaJob final : public Job {
 public:
  CudaJob(int device, const Pool &pool, cudaStream_t callers_stream)
      : queue_(device, pool), callers_stream_(callers_stream) {
    if (callers_stream != nullptr) {
      wait_for_callers_stream();
    }
  }

  Packer &packer() override { return packer_; }
  Quantizer &quantizer() override { return quantizer_; }

  // Waiting for the default stream means waiting for every blocking stream, and is an error while
  // one of them captures. So that is done only for memory which work on the device can be writing.
  void await(const void *memory) override {
    const auto is_memory = [memory](const Pool::Buffer &buffer) { return buffer.get() == memory; };
    if (!waited_ && attributes_of(memory).type != cudaMemoryTypeUnregistered &&
        std::ranges::none_of(scratch_, is_memory)) {
      wait_for_callers_stream();
    }
  }

  [[nodiscard]] qk_stream stream() const override { return queue_.stream(); }

  void *scratch(int64_t bytes) override {
    return scratch_.emplace_back(queue_.allocate(bytes)).get();
  }

  std::shared_ptr<void> allocate_block(int64_t bytes) override {
    return queue_.pool().lasting().allocate_shared(bytes, "weights");
  }

  void copy(void *destination, const void *source, int64_t bytes) override {
    queue_.copy(destination, source, bytes);
    queue_.finish();
  }

  const void *on_host(const void *memory, int64_t bytes) override {
    if (host_can_address(memory)) {
      return memory;
    }
    void *host = host_copies_.emplace_back(bytes).data();
    copy(host, memory, bytes);
    return host;
  }

  void scatter(const Matrix &destination, const void *dense_source) override {
    const int64_t elements = destination.rows * destination.columns;
    Matrix source = dense_matrix(const_cast<void *>(dense_source), destination.type, 1, elements);
    if (destination.is_dense()) {
      copy(destination.data, dense_source, source.extent_bytes());
    } else if (host_can_address(destination.data)) {
      const void *readable = on_host(dense_source, source.extent_bytes());
      for (int64_t element = 0; element < elements; ++element) {
        destination.copy_from_dense(readable, element);
      }
    } else {
      require_reachable(destination);
      const Pool::Buffer moved = move_to_device(queue_, source);
      queue_.launch(scatter_kernel(), {static_cast<const uint8_t *>(source.data), destination},
                    elements);
      queue_.finish();
    }
  }

  void require_reachable(const Matrix &destination) const override {
    require(destination.is_dense() || host_can_address(destination.data) ||
                attributes_of(destination.data).device == queue_.device(),
            "a tensor to be written lies on another device, so it must be dense");
  }

 private:
  void wait_for_callers_stream() {
    wait_for_stream(callers_stream_);
    waited_ = true;
  }

  Queue queue_;
  CudaPacker packer_{queue_};
  CudaQuantizer quantizer_{queue_};
  cudaStream_t callers_stream_;
  bool waited_ = false;
  std::vector<Pool::Buffer> scratch_;  // after the queue, in whose stream they are freed
  std::vector<std::vector<uint8_t>> host_copies_;
};

}  // namespace

std::unique_ptr<Job> start_job(int device, const Pool &pool, cudaStream_t callers_stream) {
  return std::make_unique<CudaJob>(device, pool, callers_stream);
}

}  // namespace qk::cuda
