// What lib/ops asks of a device. Arguments arrive checked; failures are thrown as qk::Error.
#pragma once

#include <qkernels.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "lib/core/code_source.h"
#include "lib/core/embedding/bags.h"
#include "lib/core/embedding/row_quantizer.h"
#include "lib/core/error.h"
#include "lib/core/formats/e8p_rounding.h"
#include "lib/core/formats/quantize.h"
#include "lib/core/hadamard.h"
#include "lib/core/matrix.h"
#include "lib/core/weight_format.h"

namespace qk {

inline constexpr int kAllocationAlignment = 256;

struct DeviceDescription {
  qk_device_type type = QK_DEVICE_CPU;
  int index = 0;
  int processors = 0;
  std::string name;
};

// y = x * W^T + bias + addend, or x * W if transposed. Rows are contiguous. Absent operands have
// null data.
struct GemmCall {
  Matrix x;
  Matrix y;
  Matrix bias;  // one row
  Matrix addend;
  void *workspace = nullptr;  // the caller's, if any: aligned, but its size is for gemm() to check
  int64_t workspace_bytes = 0;
  bool transposed = false;
};

inline constexpr const char *kGemmWorkspaceQuery = "qk_plan_gemm or qk_query_sizes";

// Refuses a caller's workspace that is too small. `query` names the calls that tell the size.
inline void require_workspace_bytes(int64_t given, int64_t needed, const char *query) {
  require(given >= needed, "workspace_size is ", given, ", but this call needs ", needed,
          " bytes; ask ", query);
}

// Row i of y is row indices[i] of W, or zeros if W has none. The rows of y are contiguous.
struct GatherCall {
  Integers indices;
  Matrix y;
  qk_fault *fault = nullptr;  // the caller's, if any
};

struct GemmSummary {
  std::string kernel;
  int64_t launches = 0;
  int64_t workspace_bytes = 0;
};

// Device memory for the work that is enqueued in one stream while this lives.
using Temporary = std::shared_ptr<void>;

// One blocking call's private queue on a device. Each method's work is complete when it returns.
// "Device memory" is host memory for the CPU backend.
class Job {
 public:
  virtual ~Job() = default;

  // Call before touching the caller's memory: waits for whatever the caller's stream does to it.
  virtual void await(const void *callers_memory) = 0;

  // For the backend's compute calls, which the job's later methods then come after.
  [[nodiscard]] virtual qk_stream stream() const = 0;

  // Device memory that lasts as long as the job.
  virtual void *scratch(int64_t bytes) = 0;

  // Between host and device memory, in any direction.
  virtual void copy(void *destination, const void *source, int64_t bytes) = 0;

  // The same bytes where the host can read them: in place, or a copy that lasts as long as the job.
  virtual const void *on_host(const void *memory, int64_t bytes) = 0;

  // Copies a dense matrix to one of the same type and shape with any strides, and touches nothing
  // between its elements. Each may be in host or device memory.
  virtual void scatter(const Matrix &destination, const void *dense_source) = 0;

  // Refuses what scatter() would, for a call that must not fail after its first write.
  virtual void require_reachable(const Matrix & /*destination*/) const {}

  // Starts a payload: zeroes all of it, then writes the [n, spans] parameters.
  virtual void pack_parameters(const WeightFormat &format, const Parameters &parameters,
                               void *payload) = 0;

  // Adds some rows to a started payload. The source's tables are in host memory and its data in
  // either. Returns the first (row of the source, stored column) whose code is too wide, if any.
  virtual std::optional<Position> pack_codes(const WeightFormat &format, const CodeSource &source,
                                             void *payload) = 0;

  virtual Parameters unpack_parameters(const PackedWeights &weights) = 0;

  // To dense [n, k] bytes in device memory, in the matrix's own order of columns. With a codebook,
  // to dense e8p::Entry [n, k / 8].
  virtual void unpack_codes(const PackedWeights &weights, uint8_t *codes) = 0;

  // The task's weight is in host or device memory, and its results in device memory. Returns the
  // first position for which quantize_group() fails, if any.
  virtual std::optional<Position> quantize(const QuantizeTask &task) = 0;

  // All of the task's arrays are in device memory.
  virtual void round_to_codebook(const e8p::RoundingTask &task) = 0;

  // As quantize(), for the rows of an embedding table. Returns the first that has no encoding.
  virtual std::optional<int64_t> quantize_rows(const RowQuantizeTask &task) = 0;
};

// Every method may be called from many threads at once.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual const DeviceDescription &device() const = 0;

  // As qk_allocate, qk_free, qk_copy and the stream calls of qkernels.h.
  virtual void *allocate(int64_t bytes) = 0;
  virtual void release(void *memory) = 0;
  virtual void copy(void *destination, const void *source, int64_t bytes, qk_stream stream) = 0;
  virtual qk_stream create_stream() = 0;
  virtual void destroy_stream(qk_stream stream) = 0;
  virtual void wait(qk_stream stream) = 0;
  virtual void report_faults(qk_stream stream) = 0;

  // Unlike allocate(), this neither waits nor spoils a capture.
  virtual Temporary lend(int64_t bytes, qk_stream stream) = 0;

  // Refuses memory that this device's kernels cannot address. Only a compute call gives its stream.
  virtual void require_addressable(const void *memory, const char *name,
                                   qk_stream stream) const = 0;

  virtual std::unique_ptr<Job> start_job(qk_stream callers_stream) = 0;

  // Loads a format's kernels, unless that has been done. The first time it may wait for the device,
  // and is refused while the stream is capturing.
  virtual void prepare(FormatId format, qk_stream stream) = 0;

  // Never less for more stored columns, shorter spans or more planes: bounds are built on that.
  [[nodiscard]] virtual int64_t payload_bytes(const WeightFormat &format) const = 0;
  [[nodiscard]] virtual int64_t max_workspace_bytes(const WeightFormat &format,
                                                    int64_t max_m) const = 0;

  // For these two, m >= 1. They and dequantize() take a whole layer as the matrix in its middle.
  [[nodiscard]] virtual GemmSummary summarize(const PackedWeights &weights,
                                              const GemmCall &call) const = 0;
  virtual void gemm(const PackedWeights &weights, const GemmCall &call, qk_stream stream) = 0;

  virtual void dequantize(const PackedWeights &weights, const Matrix &out, qk_stream stream) = 0;

  // These two calls have at least one row.
  virtual void gather_rows(const PackedWeights &weights, const GatherCall &call,
                           qk_stream stream) = 0;
  virtual void transform(const hadamard::Transform &call, qk_stream stream) = 0;

  // Never less for more indices or wider rows.
  [[nodiscard]] virtual int64_t max_bag_workspace_bytes(int64_t index_count, int dim) const = 0;
  // The call has at least one bag.
  virtual void embedding_bag(const BagCall &call, qk_stream stream) = 0;
};

}  // namespace qk
