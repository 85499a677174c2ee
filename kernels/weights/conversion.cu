#include "kernels/grid_stride.cuh"
#include "kernels/weights/conversion.h"

namespace qk::cuda {
namespace {

__global__ void scatter(const __grid_constant__ ScatterArgs args) {
  for_each_index(args.out.rows * args.out.columns,
                 [&](int64_t index) { args.out.copy_from_dense(args.dense, index); });
}

}  // namespace

Kernel<ScatterArgs> scatter_kernel() { return scatter; }

}  // namespace qk::cuda
