// What lib/ops asks of a device. Arguments arrive checked; failures are thrown as qk::Error.
#pragma once

#include <qkernels.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>

#include "lib/core/activation.h"
#include "lib/core/embedding/bags.h"
#include "lib/core/error.h"
#include "lib/core/experts/mixture.h"
#include "lib/core/hadamard.h"
#include "lib/core/job.h"
#include "lib/core/matrix.h"
#include "lib/core/weight_format.h"
#include "lib/core/x_precision.h"

namespace qk {

inline constexpr int kAllocationAlignment = 256;

struct DeviceDescription {
  qk_device_type type = QK_DEVICE_CPU;
  int index = 0;
  int processors = 0;
  std::string name;
};

// y = activation(norm(x) * W^T + bias) + addend, or x * W + bias + addend if transposed. Rows are
// contiguous. Absent operands have null data.
//
// Gated weights always have an activation. y and the addend then have n / 2 columns, and the bias
// of stored row r is at gated_row(r, n).
struct GemmCall {
  Matrix x;
  Matrix y;
  Matrix bias;  // one row
  Matrix addend;
  void *workspace = nullptr;  // the caller's, if any: aligned, but its size is for gemm() to check
  int64_t workspace_bytes = 0;
  bool transposed = false;
  // One row. With it, each row of x becomes norm_gain * x / sqrt(mean(x * x) + norm_eps).
  Matrix norm_gain{};
  float norm_eps = 0;  // positive, with a norm
  Activation activation{};
  XPrecision x_precision = XPrecision::kExact;

  // The call that gives only these columns of y, if it is given only their weights.
  [[nodiscard]] GemmCall of_columns(int64_t first, int64_t count) const {
    GemmCall narrower = *this;
    for (Matrix *matrix : {&narrower.y, &narrower.bias, &narrower.addend}) {
      *matrix = matrix->transposed().slice(first, count).transposed();
    }
    return narrower;
  }
};

// Calls visit(the call for up to `rows` rows of x and y, the first of those) until all are done.
template <typename Visit>
void for_each_chunk(const GemmCall &call, int64_t rows, const Visit &visit) {
  for (int64_t first = 0; first < call.x.rows; first += rows) {
    GemmCall chunk = call;
    for (Matrix *matrix : {&chunk.x, &chunk.y, &chunk.addend}) {
      *matrix = matrix->slice(first, std::min(rows, call.x.rows - first));
    }
    visit(chunk, first);
  }
}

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
  XPrecision x_precision = XPrecision::kExact;  // the one that is used
};

// Device memory for the work that is enqueued in one stream while this lives.
using Temporary = std::shared_ptr<void>;

// Each operation has an interface of its own. Any method may be called from many threads at once.

// What is done with packed weights.
class Products {
 public:
  virtual ~Products() = default;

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

  // The call has at least one row.
  virtual void gather_rows(const PackedWeights &weights, const GatherCall &call,
                           qk_stream stream) = 0;
};

class Transforms {
 public:
  virtual ~Transforms() = default;

  // The call has at least one row.
  virtual void apply(const hadamard::Transform &call, qk_stream stream) = 0;
};

class EmbeddingBags {
 public:
  virtual ~EmbeddingBags() = default;

  // Never less for more indices or wider rows.
  [[nodiscard]] virtual int64_t max_workspace_bytes(int64_t index_count, int dim) const = 0;

  // The call has at least one bag.
  virtual void pool(const BagCall &call, qk_stream stream) = 0;
};

class Mixtures {
 public:
  virtual ~Mixtures() = default;

  // For these three there is at least one token.
  [[nodiscard]] virtual int64_t max_workspace_bytes(const WeightFormat &up,
                                                    const WeightFormat &down, int64_t max_tokens,
                                                    int top_k) const = 0;
  [[nodiscard]] virtual GemmSummary summarize(const PackedExperts &experts,
                                              const MoeCall &call) const = 0;
  virtual void run(const PackedExperts &experts, const MoeCall &call, qk_stream stream) = 0;
};

// A device: its memory, its streams and its operations.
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

  [[nodiscard]] virtual bool is_capturing(qk_stream stream) const = 0;

  // Unlike allocate(), this neither waits nor spoils a capture.
  virtual Temporary lend(int64_t bytes, qk_stream stream) = 0;

  // Refuses memory that this device's kernels cannot address. Only a compute call gives its stream.
  virtual void require_addressable(const void *memory, const char *name,
                                   qk_stream stream) const = 0;

  virtual std::unique_ptr<Job> start_job(qk_stream callers_stream) = 0;

  [[nodiscard]] virtual Products &products() const = 0;
  [[nodiscard]] virtual Transforms &transforms() const = 0;
  [[nodiscard]] virtual EmbeddingBags &bags() const = 0;
  [[nodiscard]] virtual Mixtures &mixtures() const = 0;
};

}  // namespace qk
