#include "kernels/finishing.h"
#include "kernels/grid_stride.cuh"
#include "kernels/tile_access.h"

namespace qk::cuda {
namespace {

__global__ void finish(const __grid_constant__ FinishingArgs args) {
  const Product &product = args.product;
  const auto columns = static_cast<uint32_t>(args.sums.columns);
  for_each_index(args.sums.rows * columns, [&](int64_t index) {
    // A workspace has far fewer than 2^32 elements.
    const uint32_t row = static_cast<uint32_t>(index) / columns;
    const uint32_t within = static_cast<uint32_t>(index) % columns;
    const int64_t column = args.first_column + within;
    float sum = args.sums.load(row, within) / row_gain(product.layout, product.payload, column);
    if (product.bias.data != nullptr) {
      sum += product.bias.load(0, column);
    }
    if (product.addend.data != nullptr) {
      sum += product.addend.load(row, column);
    }
    product.y.store(row, column, sum);
  });
}

}  // namespace

Kernel<FinishingArgs> finishing_kernel() { return finish; }

}  // namespace qk::cuda
