#include "kernels/grid_stride.cuh"
#include "kernels/weights/e8p_rounding.h"

namespace qk::cuda {
namespace {

// The searches go through the tables in step, which suits constant memory.
__constant__ e8p::Tables tables = e8p::kTables;

__global__ void round_to_codebook(const __grid_constant__ e8p::RoundingTask task) {
  for_each_index(task.count, [&](int64_t index) { task.round(tables, index); });
}

}  // namespace

Kernel<e8p::RoundingTask> rounding_kernel() { return round_to_codebook; }

}  // namespace qk::cuda
