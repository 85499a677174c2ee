// Combines the chunks of each long bag, which the pool kernel left in the workspace (see launch.h).
//
// Most calls have no long bag. The CTAs find that out while the pool kernel is still running, so
// that little is left to do after it.

#include "kernels/embedding/words.cuh"
#include "kernels/ptx/grid.cuh"

namespace qk::cuda::embedding {
namespace {

constexpr int kLaneColumns = 4;

struct alignas(16) Columns {
  float values[kLaneColumns];
};

// Merges `count` items that lie `stride` apart, in order.
__device__ __forceinline__ Columns merge(const Columns *items, int count, int64_t stride,
                                         bool max) {
  constexpr int kBurst = 8;
  const float none = max ? NAN : 0;
  const Columns nothing{{none, none, none, none}};
  Columns total = nothing;
  for (int first = 0; first < count; first += kBurst) {
    Columns burst[kBurst];
#pragma unroll
    for (int i = 0; i < kBurst; ++i) {
      burst[i] = nothing;
      if (first + i < count) {
        burst[i] = items[(first + i) * stride];
      }
    }
#pragma unroll
    for (const Columns &item : burst) {
#pragma unroll
      for (int i = 0; i < kLaneColumns; ++i) {
        total.values[i] =
            max ? fmaxf(total.values[i], item.values[i]) : total.values[i] + item.values[i];
      }
    }
  }
  return total;
}

// By the whole CTA: each warp merges a run of the chunks, and then the first merges the runs.
__device__ void combine_bag(const Args &args, int bag) {
  __shared__ Columns runs[kCombineWarps][kWarpSize];
  const auto [feature, y_row] = place_of(args, bag);
  const Extent extent = args.bags.extent(bag, IgnoreFaults{});
  const bool max = args.bags.pooling == Pooling::kMax;
  const int chunks = args.chunking.chunks(extent);
  const int run_chunks = (chunks + kCombineWarps - 1) / kCombineWarps;
  const int first_chunk = static_cast<int>(threadIdx.y) * run_chunks;
  const int64_t stride = args.chunking.row_floats / kLaneColumns;
  const Columns *run = reinterpret_cast<const Columns *>(args.workspace) +
                       (args.chunking.first_probe(extent) + first_chunk) * stride;

  const int dim = feature->table.format.dim;
  for (int first = 0; first < dim; first += kWarpSize * kLaneColumns) {
    const int column = first + static_cast<int>(threadIdx.x) * kLaneColumns;
    const int count = column < dim ? min(run_chunks, chunks - first_chunk) : 0;
    runs[threadIdx.y][threadIdx.x] = merge(run + column / kLaneColumns, count, stride, max);
    __syncthreads();
    if (threadIdx.y == 0) {
      Columns total = merge(&runs[0][threadIdx.x], kCombineWarps, kWarpSize, max);
      args.bags.finish(total.values, kLaneColumns, extent.length());
      store_columns(args.bags.y, *feature, y_row, column, total.values);
    }
    __syncthreads();
  }
}

__global__ void __launch_bounds__(kCombineWarps *kWarpSize)
    combine(const __grid_constant__ Args args) {
  __shared__ uint32_t long_bags[kCombineWarps];  // a bit for each lane
  allow_next_kernel();
  // Neighbouring bags, which are often long together, go to different CTAs.
  const int blocks = static_cast<int>(gridDim.x);
  for (int first = args.first_bag + static_cast<int>(blockIdx.x); first < args.end_bag;
       first += blocks * kCombineWarps * kWarpSize) {
    const auto bag_of = [&](int warp, int lane) {
      return first + (warp * kWarpSize + lane) * blocks;
    };
    const int bag = bag_of(static_cast<int>(threadIdx.y), static_cast<int>(threadIdx.x));
    const bool is_long =
        bag < args.end_bag && args.chunking.is_long(args.bags.extent(bag, IgnoreFaults{}));
    if (__syncthreads_or(is_long) == 0) {
      continue;
    }
    const uint32_t lanes = __ballot_sync(~0U, is_long);
    if (threadIdx.x == 0) {
      long_bags[threadIdx.y] = lanes;
    }
    __syncthreads();
    wait_for_previous_kernel();
    for (int warp = 0; warp < kCombineWarps; ++warp) {
      for (uint32_t left = long_bags[warp]; left != 0; left &= left - 1) {
        combine_bag(args, bag_of(warp, __ffs(static_cast<int>(left)) - 1));
      }
    }
  }
  // The next kernel waits only for this one, which must therefore outlast the pool kernel.
  if (blockIdx.x == 0 && threadIdx.y == 0) {
    wait_for_previous_kernel();
  }
}

}  // namespace

Kernel<Args> combine_kernel() { return combine; }

}  // namespace qk::cuda::embedding
