// A counting sort of the choices by expert, which also copies x in that order.
//
// Each CTA counts all the ids for itself, which is cheaper than a second kernel. It then knows
// where the rows of its own tokens go. Their order among themselves comes from integer atomics, and
// may change from run to run; no result depends on which row a choice has.

#include "kernels/experts/launch.h"
#include "kernels/ptx/grid.cuh"

namespace qk::cuda::experts {
namespace {

// Three counts, each of at most kMaxChoices, so that one scan adds up all.
struct Counts {
  static constexpr int kBits = 21;
  uint64_t fields;

  __device__ static Counts of(int choices, int up_pieces, int down_pieces) {
    return {(uint64_t(down_pieces) << kBits | up_pieces) << kBits | choices};
  }
  [[nodiscard]] __device__ int field(int index) const {
    return static_cast<int>(fields >> index * kBits) & ((1 << kBits) - 1);
  }
};

__device__ uint64_t inclusive_warp_sum(uint64_t value, int lane) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const uint64_t before = __shfl_up_sync(~0U, value, distance);
    value += lane >= distance ? before : 0;
  }
  return value;
}

struct Scan {
  Counts before;  // the thread
  Counts total;
};

__device__ Scan scan(Counts own) {
  static_assert(kSortThreads == kWarpSize * kWarpSize);
  __shared__ uint64_t of_warp[kWarpSize];
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  const auto warp = static_cast<int>(threadIdx.x / kWarpSize);
  const uint64_t in_warp = inclusive_warp_sum(own.fields, lane);
  if (lane == kWarpSize - 1) {
    of_warp[warp] = in_warp;
  }
  __syncthreads();
  const uint64_t warps = inclusive_warp_sum(of_warp[lane], lane);
  return {{__shfl_sync(~0U, warps, warp) - of_warp[warp] + in_warp - own.fields},
          {__shfl_sync(~0U, warps, kWarpSize - 1)}};
}

// By every thread, each for one expert. `field` is the table's among the counts.
__device__ void write_table(const SweepTable &table, int x_rows, int count, const Scan &sums,
                            int field) {
  const auto thread = static_cast<int>(threadIdx.x);
  table.write(thread, sums.before.field(0) * x_rows, count * x_rows, sums.before.field(field));
  for (int piece = sums.total.field(field) + thread; piece < table.pieces; piece += kSortThreads) {
    table.write_empty(piece);
  }
}

// A piece of x is read once, and written for each of its token's choices.
__device__ void copy_tokens(const SortArgs &args, int first_token, int tokens, const int *rows) {
  const Matrix &x = args.call.x;
  const uint32_t pieces = args.row_pieces.value();
  for (uint32_t item = threadIdx.x; item < tokens * pieces; item += kSortThreads) {
    const uint32_t token = item / args.row_pieces;
    const uint32_t column = (item - token * pieces) * kThreadColumns;
    const uint4 piece = *reinterpret_cast<const uint4 *>(
        static_cast<const uint16_t *>(x.data) + (first_token + token) * x.row_stride + column);
    uint16_t *to = static_cast<uint16_t *>(args.sorted.data) + column;
    for (int i = 0; i < args.call.top_k; ++i) {
      if (const int row = rows[token * args.call.top_k + i]; row != kSkipped) {
        *reinterpret_cast<uint4 *>(to + row * args.sorted.row_stride) = piece;
      }
    }
  }
}

__global__ void __launch_bounds__(kSortThreads) sort(const __grid_constant__ SortArgs args) {
  // For each expert, its choices before this CTA's, and the rest.
  __shared__ int earlier[kMaxExperts];
  __shared__ int later[kMaxExperts];
  __shared__ int next_row[kMaxExperts];
  __shared__ int own_rows[kSortThreads];
  const MoeCall &call = args.call;
  const auto thread = static_cast<int>(threadIdx.x);
  const int first_token = static_cast<int>(blockIdx.x) * args.cta_tokens;
  const int tokens = min(args.cta_tokens, static_cast<int>(call.x.rows) - first_token);
  const int first = first_token * call.top_k;
  const int choices = static_cast<int>(call.x.rows) * call.top_k;
  earlier[thread] = 0;
  later[thread] = 0;
  __syncthreads();
  wait_for_previous_kernel();
  allow_next_kernel();

  const Routing &routing = call.routing;
  const int64_t own_id = routing.ids[min(first + thread, choices - 1)];
  constexpr int kTogether = 4;  // loads in flight
  for (int base = thread; base < choices; base += kTogether * kSortThreads) {
    int64_t ids[kTogether];
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      ids[i] = routing.ids[min(base + i * kSortThreads, choices - 1)];
    }
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const int choice = base + i * kSortThreads;
      if (const int expert = routing.named(ids[i]); expert != kSkipped && choice < choices) {
        atomicAdd(&(choice < first ? earlier : later)[expert], 1);
      }
    }
  }
  const int own_expert = routing.named(own_id);
  __syncthreads();

  const int count = earlier[thread] + later[thread];
  const Scan sums = scan(Counts::of(count, args.up.pieces_of(count * args.x_rows),
                                    args.down.pieces_of(count * args.x_rows)));
  next_row[thread] = sums.before.field(0) + earlier[thread];
  if (blockIdx.x == 0) {
    write_table(args.up, args.x_rows, count, sums, 1);
  }
  if (blockIdx.x == gridDim.x - 1) {
    write_table(args.down, args.x_rows, count, sums, 2);
  }
  __syncthreads();

  if (thread < tokens * call.top_k) {
    const int row = own_expert == kSkipped ? kSkipped : atomicAdd(&next_row[own_expert], 1);
    own_rows[thread] = row;
    args.rows.of_choice[first + thread] = row;
    if (args.tokens != nullptr && row != kSkipped) {
      args.tokens[row] = first_token + thread / call.top_k;
    }
  }
  if (args.sorted.data != nullptr) {
    __syncthreads();
    copy_tokens(args, first_token, tokens, own_rows);
  }
}

}  // namespace

Kernel<SortArgs> sort_kernel() { return sort; }

}  // namespace qk::cuda::experts
