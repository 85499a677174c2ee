// Pools every short bag into y, and every chunk of a long one into the workspace (see launch.h).

#include "kernels/embedding/warp_pool.cuh"
#include "kernels/ptx/grid.cuh"
#include "kernels/ptx/prefetch.cuh"

namespace qk::cuda::embedding {
namespace {

// The last bag of the launch that starts at or before `position`. The lanes try 32 at a time, first
// around where bags of equal lengths would put it. Bad offsets give some bag, in as few tries.
__device__ int find_bag(const Args &args, int64_t position) {
  int low = args.first_bag;
  int high = args.end_bag;
  const int guess = static_cast<int>(__fdividef(static_cast<float>(position), args.mean_length));
  int first = max(low, min(guess + kWarpSize / 2, high) - kWarpSize);
  for (int step = 1; high - low > 1;
       step = (high - low + kWarpSize - 1) / kWarpSize, first = low + step) {
    const int bag = first + static_cast<int>(threadIdx.x) * step;
    const int passed = __popc(__ballot_sync(~0U, bag < high && args.bags.start(bag) <= position));
    low = passed > 0 ? first + (passed - 1) * step : low;
    high = passed < kWarpSize ? min(high, first + passed * step) : high;
  }
  return low;
}

// The chunk of a long bag that covers a probe's position. It is empty if there is none.
__device__ Extent chunk_at(const Chunking &chunking, const Extent &bag, int probe) {
  const int chunk = probe - chunking.first_probe(bag);
  if (!chunking.is_long(bag) || chunk < 0 || chunk >= chunking.chunks(bag)) {
    return {};
  }
  const int64_t begin = bag.begin + (int64_t{chunk} << chunking.shift);
  return {begin,
          chunk + 1 == chunking.chunks(bag) ? bag.end : begin + (int64_t{1} << chunking.shift)};
}

// Asks L2 for a bag's offset, and for the indices that it would have if all bags were equally long.
// Together the bags ask for all of them, so that indices need not wait for offsets to arrive.
__device__ __forceinline__ void prefetch_inputs(const Args &args, int bag) {
  constexpr int kLaneIndices = 8;
  const Bags &bags = args.bags;
  const auto ahead = static_cast<float>(threadIdx.x * kLaneIndices);
  const auto position =
      static_cast<int64_t>(fmaf(static_cast<float>(bag), args.mean_length, ahead));
  if (bag < bags.offset_count) {
    prefetch_to_l2(bags.offsets.address(bag));
  }
  if (ahead < args.mean_length && position < bags.index_count) {
    prefetch_to_l2(bags.indices.address(position));
  }
}

// Pools as many words of each row as a team has lanes, and returns how many such slices there are.
template <int kOnlyBits, bool kMax, bool kWholeWords>
__device__ __forceinline__ int pool_slice(const Args &args, int task, int slice) {
  const Bags &bags = args.bags;
  const Chunking &chunking = args.chunking;
  const int lane = static_cast<int>(threadIdx.x);
  const bool is_probe = task < chunking.probes;
  const int bag = is_probe ? find_bag(args, int64_t{task} << chunking.shift)
                           : args.first_bag + (task - chunking.probes);
  if (bag >= args.end_bag) {
    return 0;
  }
  const int64_t start = bags.start(bag + lane % 2);  // both ends in one load
  const BagPlace place = place_of(args, bag);
  const Feature &feature = *place.feature;
  const int words = words_of(feature.table.format);
  const int team_shift =
      min(32 - __clz((words - 1) | (kMinTeamLanes - 1)), args.sharing.max_team_shift);
  const int slices = ((words - 1) >> team_shift) + 1;
  Extent extent = bags.checked(bag, __shfl_sync(~0U, start, 0), __shfl_sync(~0U, start, 1),
                               ReportFault{args.fault, feature.number});
  if (is_probe) {
    extent = chunk_at(chunking, extent, task);
  }
  if (slice >= slices || (is_probe ? extent.length() == 0 : chunking.is_long(extent))) {
    return 0;
  }

  const int word = (slice << team_shift) + (lane & ((1 << team_shift) - 1));
  const bool stores = lane >> team_shift == 0 && word < words;
  with_bits(kOnlyBits == kAnyBits ? feature.table.format.bits : kOnlyBits, [&]<int kBits>() {
    using Pool = WarpPool<kBits, kMax, kWholeWords>;
    Pool result(args, feature, extent, team_shift, min(word, words - 1));
    const int column = word * Pool::kColumns;
    if (stores && is_probe) {
      store_as(args.workspace + int64_t{task} * chunking.row_floats + column, result.pooled,
               Pool::kColumns);
    } else if (stores) {
      bags.finish(result.pooled, Pool::kColumns, extent.length());
      store_columns(bags.y, feature, place.y_row, column, result.pooled);
    }
  });
  return slices;
}

// As many as leave registers for a whole burst of loads. More are slower.
constexpr int resident_blocks(int bits) {
  return (bits == kAnyBits ? kResidentWarps * 3 / 4 : kResidentWarps) / kPoolWarps;
}

template <int kOnlyBits, bool kMax, bool kWholeWords>
__global__ void __launch_bounds__(kPoolWarps *kWarpSize, resident_blocks(kOnlyBits))
    pool(const __grid_constant__ Args args) {
  const Sharing &sharing = args.sharing;
  const uint64_t warp = uint64_t{blockIdx.x} * kPoolWarps + threadIdx.y;
  const auto task = static_cast<int>(warp >> sharing.warps_shift);
  if (const int bag = task - args.chunking.probes; bag >= 0 && bag < sharing.first_wave) {
    prefetch_inputs(args, args.first_bag + bag);
  }
  wait_for_previous_kernel();
  allow_next_kernel();  // only now, since the combine kernel reads the offsets before its own wait

  // Most warps have one slice. The shuffle tells the compiler that the whole warp takes the same
  // branches, and keeps it from spending registers on preparing for a second.
  const int bag_warps = 1 << sharing.warps_shift;
  int slice = static_cast<int>(warp) & (bag_warps - 1);
  for (int slices = slice + 1; slice < slices; slice += bag_warps) {
    slices = pool_slice<kOnlyBits, kMax, kWholeWords>(args, __shfl_sync(~0U, task, 0), slice);
  }
}

}  // namespace

Kernel<Args> pool_kernel(int bits, bool max, bool whole_words) {
  if (!whole_words) {
    return max ? pool<kAnyBits, true, false> : pool<kAnyBits, false, false>;
  }
  if (max) {
    return pool<kAnyBits, true, true>;
  }
  // Kernels for one width need fewer registers, and so keep more bags in flight.
  return bits == 4   ? pool<4, false, true>
         : bits == 8 ? pool<8, false, true>
                     : pool<kAnyBits, false, true>;
}

}  // namespace qk::cuda::embedding
