#include "lib/cuda/job.h"

#include <algorithm>
#include <vector>

#include "kernels/embedding/quantize.h"
#include "kernels/weights/conversion.h"
#include "kernels/weights/e8p_rounding.h"
#include "lib/core/error.h"
#include "lib/core/formats/e8p.h"
#include "lib/cuda/kernel_table.h"
#include "lib/cuda/runtime/runtime.h"
#include "lib/cuda/weights/dequantize.h"
#include "lib/cuda/weights/records.h"

namespace qk::cuda {
namespace {

class PrivateStream {
 public:
  PrivateStream() {
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "creating a stream");
  }
  ~PrivateStream() {
    cudaStreamSynchronize(stream_);  // this is also when the pool gives freed memory back
    cudaStreamDestroy(stream_);
  }
  PrivateStream(const PrivateStream &) = delete;
  PrivateStream &operator=(const PrivateStream &) = delete;

  [[nodiscard]] cudaStream_t get() const { return stream_; }
  void finish() const { check(cudaStreamSynchronize(stream_), "converting weights"); }

 private:
  cudaStream_t stream_ = nullptr;
};

bool host_can_address(const void *memory) {
  const cudaMemoryType type = attributes_of(memory).type;
  return type == cudaMemoryTypeUnregistered || type == cudaMemoryTypeHost;
}

// The bytes of the records in a payload's slabs, a row for each slab.
Matrix slab_records(const TileLayout &layout, uint8_t *payload) {
  return {payload + layout.slab_codes_bytes(), DType::kUInt8, int64_t{layout.bands} * layout.tiles,
          layout.slab_bytes - layout.slab_codes_bytes(), layout.slab_bytes};
}

class CudaJob final : public Job {
 public:
  CudaJob(int device, const Pool &pool, cudaStream_t callers_stream)
      : scope_(device), device_(device), pool_(pool), callers_stream_(callers_stream) {
    if (callers_stream != nullptr) {
      wait_for_callers_stream();
    }
  }

  // Waiting for the default stream means waiting for every blocking stream, and is an error while
  // one of them captures. So that is done only for memory which work on the device can be writing.
  void await(const void *memory) override {
    const auto is_memory = [memory](const Pool::Buffer &buffer) { return buffer.get() == memory; };
    if (!waited_ && attributes_of(memory).type != cudaMemoryTypeUnregistered &&
        std::ranges::none_of(scratch_, is_memory)) {
      wait_for_callers_stream();
    }
  }

  [[nodiscard]] qk_stream stream() const override { return stream_.get(); }

  void *scratch(int64_t bytes) override {
    return scratch_.emplace_back(pool_.allocate(bytes, stream_.get())).get();
  }

  void copy(void *destination, const void *source, int64_t bytes) override {
    if (bytes > 0) {
      check(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, stream_.get()),
            "copying a tensor");
      stream_.finish();
    }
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
    const int64_t bytes = elements * size_of(destination.type);
    if (destination.is_dense()) {
      copy(destination.data, dense_source, bytes);
    } else if (host_can_address(destination.data)) {
      const void *source = on_host(dense_source, bytes);
      for (int64_t element = 0; element < elements; ++element) {
        destination.copy_from_dense(source, element);
      }
    } else {
      require_reachable(destination);
      const OnDevice<uint8_t> source = on_device(static_cast<const uint8_t *>(dense_source), bytes);
      launch_kernel(scatter_kernel(), launch_for_items(elements), stream_.get(),
                    {source.data, destination});
      stream_.finish();
    }
  }

  void require_reachable(const Matrix &destination) const override {
    require(destination.is_dense() || host_can_address(destination.data) ||
                attributes_of(destination.data).device == device_,
            "a tensor to be written lies on another device, so it must be dense");
  }

  void pack_parameters(const WeightFormat &format, const Parameters &parameters,
                       void *payload) override {
    const TileLayout layout(format);
    const Records records = write_records(format, parameters);
    auto *bytes = static_cast<uint8_t *>(payload);
    check(cudaMemsetAsync(payload, 0, layout.table_at, stream_.get()), "clearing a block");
    copy(bytes + layout.table_at, records.table.data(), std::ssize(records.table));
    if (!layout.per_channel) {
      scatter(slab_records(layout, bytes), records.in_slabs.data());
    }
  }

  std::optional<Position> pack_codes(const WeightFormat &format, const CodeSource &source,
                                     void *payload) override {
    const OnDevice<uint8_t> data = on_device(source.data, source.data_bytes);
    const OnDevice<int64_t> row_bit = on_device(source.row_bit, source.rows);
    const OnDevice<int64_t> column_bit = on_device(source.column_bit, format.stored_k);
    PackArgs args{TileLayout(format), format.stored_k, source, static_cast<uint8_t *>(payload),
                  nullptr};
    args.source.data = data.data;
    args.source.row_bit = row_bit.data;
    args.source.column_bit = column_bit.data;
    return run_checking(kernels_of(format.id).pack, args, args.lanes(), format.stored_k);
  }

  Parameters unpack_parameters(const PackedWeights &weights) override {
    const TileLayout layout(weights.format);
    auto *bytes = static_cast<uint8_t *>(const_cast<void *>(weights.payload));
    Records records(layout);
    copy(records.table.data(), bytes + layout.table_at, std::ssize(records.table));
    if (!layout.per_channel) {
      const Matrix from = slab_records(layout, bytes);
      check(cudaMemcpy2DAsync(records.in_slabs.data(), from.columns, from.data, from.row_stride,
                              from.columns, from.rows, cudaMemcpyDefault, stream_.get()),
            "copying scales");
      stream_.finish();
    }
    return read_records(weights.format, records);
  }

  void unpack_codes(const PackedWeights &weights, uint8_t *codes) override {
    const WeightFormat &format = weights.format;
    enqueue_dequantize(weights,
                       !format.traits().is_scalar()
                           ? dense_matrix(codes, DType::kInt32, format.n, format.k / e8p::kColumns)
                           : dense_matrix(codes, DType::kUInt8, format.n, format.k),
                       stream_.get());
    stream_.finish();
  }

  std::optional<Position> quantize(const QuantizeTask &task) override {
    const OnDevice<uint8_t> weight =
        on_device(static_cast<const uint8_t *>(task.weight.data), task.weight.extent_bytes());
    QuantizeArgs args{task, nullptr};
    args.task.weight.data = const_cast<uint8_t *>(weight.data);
    return run_checking(kernels_of(task.format).quantize, args,
                        task.scales.rows * task.scales.columns, task.weight.columns);
  }

  void round_to_codebook(const e8p::RoundingTask &task) override {
    launch_kernel(rounding_kernel(), launch_for_items(task.count), stream_.get(), task);
    stream_.finish();
  }

  std::optional<int64_t> quantize_rows(const RowQuantizeTask &task) override {
    const OnDevice<uint8_t> weight =
        on_device(static_cast<const uint8_t *>(task.weight.data), task.weight.extent_bytes());
    embedding::QuantizeArgs args{task, nullptr};
    args.task.weight.data = const_cast<uint8_t *>(weight.data);
    const auto bad =
        run_checking(embedding::quantize_kernel(), args, task.weight.rows * kWarpSize, 1);
    return bad ? std::optional(bad->row) : std::nullopt;
  }

 private:
  template <typename Element>
  struct OnDevice {
    const Element *data;
    Pool::Buffer copy;  // empty if the data was on this device already
  };

  template <typename Element>
  OnDevice<Element> on_device(const Element *data, int64_t count) {
    const cudaPointerAttributes attributes = attributes_of(data);
    if (attributes.type == cudaMemoryTypeDevice && attributes.device == device_) {
      return {data, nullptr};
    }
    const int64_t bytes = count * int64_t{sizeof(Element)};
    Pool::Buffer buffer = pool_.allocate(bytes, stream_.get());
    copy(buffer.get(), data, bytes);
    return {static_cast<const Element *>(buffer.get()), std::move(buffer)};
  }

  // Runs a kernel that reports its first bad value, in a matrix with this many columns.
  template <typename Args>
  std::optional<Position> run_checking(Kernel<Args> kernel, Args args, int64_t items,
                                       int64_t columns) {
    FirstFault fault = kNoFault;
    args.fault = static_cast<FirstFault *>(scratch(sizeof fault));
    copy(args.fault, &fault, sizeof fault);
    launch_kernel(kernel, launch_for_items(items), stream_.get(), args);
    copy(&fault, args.fault, sizeof fault);
    if (fault == kNoFault) {
      return std::nullopt;
    }
    const auto index = static_cast<int64_t>(fault);
    return Position{index / columns, index % columns};
  }

  void wait_for_callers_stream() {
    wait_for_stream(callers_stream_);
    waited_ = true;
  }

  BlockingScope scope_;
  int device_;
  const Pool &pool_;
  cudaStream_t callers_stream_;
  bool waited_ = false;
  PrivateStream stream_;
  std::vector<Pool::Buffer> scratch_;  // after stream_, in which they are freed
  std::vector<std::vector<uint8_t>> host_copies_;
};

}  // namespace

std::unique_ptr<Job> start_job(int device, const Pool &pool, cudaStream_t callers_stream) {
  return std::make_unique<CudaJob>(device, pool, callers_stream);
}

}  // namespace qk::cuda
