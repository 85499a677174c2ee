#include "kernels/embedding/quantize.h"
#include "kernels/grid_stride.cuh"

namespace qk::cuda::embedding {
namespace {

__global__ void quantize(const __grid_constant__ QuantizeArgs args) {
  for_each_index(args.task.weight.rows * kWarpSize, [&](int64_t index) {
    const int64_t row = index / kWarpSize;
    const auto lane = static_cast<int>(index % kWarpSize);
    ValueRange range = args.task.range(row, lane, kWarpSize);
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      range = {fminf(range.low, __shfl_xor_sync(~0U, range.low, distance)),
               fmaxf(range.high, __shfl_xor_sync(~0U, range.high, distance))};
    }
    const RowQuantizer quantizer(args.task, row, range);
    quantizer.write(lane, kWarpSize);
    if (lane == 0 && !quantizer.fits()) {
      atomicMin(args.fault, static_cast<FirstFault>(row));
    }
  });
}

}  // namespace

Kernel<QuantizeArgs> quantize_kernel() { return quantize; }

}  // namespace qk::cuda::embedding
