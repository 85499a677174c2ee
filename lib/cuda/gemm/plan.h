// How one product runs. Making a plan calls no CUDA, so tests make them for any card.
#pragma once

#include <cstdint>
#include <string>

#include "kernels/gemm/finishing.h"
#include "lib/core/backend.h"

namespace qk::cuda {

class Cublas;

// All that a plan may depend on, of a call and its weights.
struct Problem {
  WeightFormat format;
  DType x_type = DType::kNone;
  int64_t m = 0;
  bool x_aligned = false;  // both ends of every row, to kInputAlignment
  DType y_type = x_type;
  bool adds = false;  // a bias or an addend
  bool transposed = false;
  int gain_size = 0;          // in bytes; 0 if there is no norm
  bool gain_aligned = false;  // as x
  bool has_activation = false;
  bool batch_invariant = false;
  XPrecision x_precision = XPrecision::kExact;  // that is permitted

  // Whether weights must not be rounded to x's type after they are scaled.
  [[nodiscard]] bool needs_exact_weights() const {
    return x_type == DType::kFloat32 || (x_type == DType::kFloat16 && format.has_wide_scales) ||
           (!transposed && format.repeats_rounding_errors());
  }

  bool operator==(const Problem &) const = default;
};

Problem problem_of(const WeightFormat &format, const GemmCall &call, bool batch_invariant = false);

// Where a plan's work goes.
struct Launcher {
  qk_stream stream;
  bool dependent;  // by PDL
  Cublas *cublas;  // null unless the context has it
};

// A rectangle of y, as a call of its own.
struct Chunk {
  GemmCall call;
  int64_t first_row;
  int64_t first_column;
};

// Grids and workspaces are bounded, so a large product runs chunk by chunk.
class Plan {
 public:
  virtual ~Plan() = default;

  // The call has the plan's problem, and a workspace that is large enough.
  void enqueue(const PackedWeights &weights, const GemmCall &call, const Launcher &launcher) const;

  GemmSummary summary;
  int64_t chunk_rows = 0;
  int64_t chunk_columns = kMaxDimension;

 private:
  // The chunks of the same columns come one after another.
  virtual void enqueue_chunk(const PackedWeights &weights, const Chunk &chunk,
                             const Launcher &launcher) const = 0;
};

// What the kinds of plan share.

// Whether both ends of every row are aligned. Kernels copy whole pieces, and half of one could be
// the end of the caller's buffer.
bool has_aligned_rows(const Matrix &x);

Epilogue epilogue_of(const WeightFormat &format, const GemmCall &call);

void enqueue_finishing(const FinishingArgs &args, const Launcher &launcher);

}  // namespace qk::cuda
