#include "kernels/conversion.h"
#include "kernels/grid_stride.cuh"
#include "kernels/tile_access.h"

namespace qk::cuda {
namespace {

__device__ void report(FirstFault *fault, int64_t index) {
  atomicMin(fault, static_cast<FirstFault>(index));
}

__global__ void pack(const __grid_constant__ PackArgs args) {
  for_each_index(args.words, [&](int64_t word) {
    pack_word(
        args.layout, args.stored_k, args.source, args.first_word + word, args.payload,
        [&](int64_t row, int64_t column) { report(args.fault, row * args.stored_k + column); });
  });
}

__global__ void quantize(const __grid_constant__ QuantizeArgs args) {
  const Matrix &scales = args.task.scales;
  for_each_index(scales.rows * scales.columns, [&](int64_t index) {
    const int64_t row = index / scales.columns;
    const int64_t bad_column = quantize_group(args.task, row, index % scales.columns);
    if (bad_column != kQuantized) {
      report(args.fault, row * args.task.weight.columns + bad_column);
    }
  });
}

__global__ void scatter(const __grid_constant__ ScatterArgs args) {
  for_each_index(args.out.rows * args.out.columns,
                 [&](int64_t index) { args.out.copy_from_dense(args.dense, index); });
}

}  // namespace

Kernel<PackArgs> pack_kernel() { return pack; }
Kernel<QuantizeArgs> quantize_kernel() { return quantize; }
Kernel<ScatterArgs> scatter_kernel() { return scatter; }

}  // namespace qk::cuda
