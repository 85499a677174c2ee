// Chooses a product's kernel, and cuts it into tasks.
#pragma once

#include <cstdint>

#include "lib/core/weight_format.h"
#include "lib/cpu/slice_product.h"

namespace qk::cpu {

enum class Method {
  kDirect,   // decodes into registers, again for every few rows of x
  kBlocked,  // decodes into the first-level cache, once for all rows of x
  kInt8,     // rounds x, and multiplies it by whole codes
};

// What a kernel's outputs are padded to.
constexpr int64_t output_unit(Method method) {
  return method == Method::kBlocked ? kPanelOutputs : kStripRows;
}

// What a task may have: rows of x, and float32 sums.
struct TaskLimits {
  int64_t rows;
  int64_t sums;
};

inline constexpr TaskLimits kStackLimits{40, 3 << 10};  // small, since it may be the caller's
inline constexpr TaskLimits kScratchLimits{128, 128 << 10};

inline constexpr int kMaxDirectTransposedRows = 2 * kMaxLaneRows;

struct GemmProblem {
  int64_t m;
  bool transposed = false;
  int threads = 1;
  int max_direct_rows = 8;  // the instruction set's
  bool batch_invariant = false;
  bool may_use_int8 = false;  // the caller permits it, and the instruction set has such a kernel
};

// Of a product, counting stored columns.
struct Extents {
  int64_t inputs;
  int64_t outputs;
};

inline Extents extents_of(const WeightFormat &format, bool transposed) {
  return transposed ? Extents{format.n, format.stored_k} : Extents{format.stored_k, format.n};
}

// The bits of a result depend on the method and, if that is direct, on m; never on the tasks.
struct GemmPlan {
  Method method;
  int64_t task_rows;     // of x and y
  int64_t task_outputs;  // as SliceProduct needs them
  int64_t split_tasks;   // the last ones, which go in quarters so that the threads end together
  // Rounding x costs as much as multiplying it for 80 outputs. With this, blocks of rows go one
  // after another, and each is rounded once for all its tasks.
  bool shares_x;
};

GemmPlan plan_gemm(const WeightFormat &format, const GemmProblem &problem);

}  // namespace qk::cpu
