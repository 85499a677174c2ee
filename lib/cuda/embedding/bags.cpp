#include "lib/cuda/embedding/bags.h"

#include <algorithm>
#include <bit>

#include "kernels/embedding/quantize.h"
#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {
namespace {

using embedding::Args;
using embedding::Chunking;
using embedding::Sharing;

// Shorter chunks would speed long bags up a little, but every call pays for their probes.
constexpr int kMinChunkShift = 8;
constexpr int64_t kMaxWorkspaceBytes = int64_t{32} << 20;

int widest(std::span<const Feature> features, int (*width)(const RowFormat &)) {
  int most = 0;
  for (const Feature &feature : features) {
    most = std::max(most, width(feature.table.format));
  }
  return most;
}

int common_bits(std::span<const Feature> features) {
  const int bits = features.front().table.format.bits;
  const auto agrees = [&](const Feature &feature) { return feature.table.format.bits == bits; };
  return std::ranges::all_of(features, agrees) ? bits : embedding::kAnyBits;
}

BagPlan plan_with_chunks_of(int shift, int64_t index_count, int dim) {
  constexpr int kMostWordColumns = 16;
  const int64_t probes = ceil_div(index_count, int64_t{1} << shift);
  return {
      {static_cast<int32_t>(probes), shift, static_cast<int32_t>(round_up(dim, kMostWordColumns))},
      {}};
}

// The shortest chunks for which the workspace is within its limit.
Chunking choose_chunking(const BagCall &call) {
  const Bags &bags = call.bags;
  const int dim = widest(call.features, [](const RowFormat &format) { return format.dim; });
  BagPlan plan = plan_with_chunks_of(kMinChunkShift, bags.index_count, dim);
  while (plan.workspace_bytes() > kMaxWorkspaceBytes) {
    plan = plan_with_chunks_of(plan.chunking.shift + 1, bags.index_count, dim);
  }
  const int64_t longest = bags.offsets.data == nullptr ? bags.fixed_length : bags.index_count;
  return plan.chunking.is_long({0, longest}) ? plan.chunking : Chunking{};
}

// Wide teams read the fewest indices and scales, but narrow ones spread a few bags over more warps.
Sharing choose_sharing(int sm_count, const BagCall &call, int64_t tasks) {
  constexpr int kFreeWarps = 8;  // so few on an SM do not slow each other
  const int64_t spare_warps = int64_t{sm_count} * kFreeWarps;
  int64_t words = 0;
  for (const Feature &feature : call.features) {
    words += embedding::words_of(feature.table.format);
  }
  words = ceil_div(words, std::ssize(call.features));
  int team_shift = embedding::kMaxTeamShift;
  while (team_shift > embedding::kMinTeamShift &&
         tasks * ceil_div(words, 1 << (team_shift - 1)) <= spare_warps) {
    --team_shift;
  }
  // Beyond a CTA's warps for each bag, more only help while the card has room.
  const int64_t useful = std::max<int64_t>(embedding::kPoolWarps, spare_warps / tasks);
  const auto warps = static_cast<uint64_t>(std::min(ceil_div(words, 1 << team_shift), useful));
  const int warps_shift = std::countr_zero(std::bit_floor(warps));
  return {team_shift, warps_shift, sm_count * embedding::kResidentWarps >> warps_shift};
}

Launch lookup_launch(const Args &args, std::span<const Feature> features) {
  const auto words = static_cast<unsigned>(widest(features, embedding::words_of));
  const unsigned lanes = std::min<unsigned>(std::bit_ceil(words), embedding::kLookupThreads);
  const unsigned rows = embedding::kLookupThreads / lanes;
  return {dim3(ceil_div(args.bags.y.rows, rows), ceil_div(words, lanes), features.size()),
          dim3(lanes, rows), dim3()};
}

}  // namespace

CudaBags::CudaBags(Device &device) : device_(device) {
  for (const bool whole_words : {false, true}) {
    for (const int bits : {embedding::kAnyBits, 2, 4, 8, 16}) {
      load(embedding::pool_kernel(bits, false, whole_words));
      load(embedding::pool_kernel(bits, true, whole_words));
    }
    load(embedding::lookup_kernel(whole_words));
  }
  load(embedding::combine_kernel());
  load(embedding::quantize_kernel());
}

BagPlan plan_bags(int sm_count, const BagCall &call) {
  const Chunking chunking = choose_chunking(call);
  const int64_t bags = call.bags.y.rows * std::ssize(call.features);
  // Probes have work only in place of long bags, so it is the larger number that counts.
  const int64_t tasks = std::max<int64_t>(bags, chunking.probes);
  // Nor can there be more long bags than pairs of probes.
  const int64_t long_bags = std::min<int64_t>(bags, chunking.probes / 2);
  return {chunking, choose_sharing(sm_count, call, tasks),
          static_cast<int>(std::min<int64_t>(long_bags, sm_count))};
}

int64_t bag_workspace_bound(int64_t index_count, int dim) {
  const BagPlan plan = plan_with_chunks_of(kMinChunkShift, index_count, dim);
  return plan.chunking.is_long({0, index_count})
             ? std::min(plan.workspace_bytes(), kMaxWorkspaceBytes)
             : 0;
}

void CudaBags::pool(const BagCall &given, qk_stream stream) {
  const DeviceScope scope(device_.index);
  BagCall call = given;
  call.fault = device_.fault_record(call.fault, stream);
  const BagPlan plan = plan_bags(device_.limits.sm_count, call);
  const Pool::Buffer pooled =
      device_.provide_workspace(call, plan.workspace_bytes(), stream, "qk_query_bag_workspace");
  const bool dependent_launch = device_.dependent_launch;
  const Bags &bags = call.bags;
  Args args{};
  args.bags = bags;
  args.fault = call.fault;
  args.workspace = static_cast<float *>(call.workspace);
  args.chunking = plan.chunking;
  args.sharing = plan.sharing;
  args.mean_length = static_cast<float>(bags.index_count) /
                     static_cast<float>(bags.y.rows * std::ssize(call.features));
  const auto enqueue = [&](Kernel<Args> kernel, Launch launch) {
    launch.dependent = dependent_launch;
    launch_kernel(kernel, launch, stream, args);
  };

  for (std::span rest = call.features; !rest.empty();) {
    const std::span features = rest.first(std::min<size_t>(rest.size(), embedding::kMaxFeatures));
    rest = rest.subspan(features.size());
    std::ranges::copy(features, args.features);
    args.first_bag = static_cast<int32_t>(features.front().number * bags.y.rows);
    args.end_bag = static_cast<int32_t>(args.first_bag + std::ssize(features) * bags.y.rows);
    const bool whole_words =
        std::ranges::all_of(features, embedding::has_whole_words, &Feature::table);
    if (bags.is_lookup()) {
      enqueue(embedding::lookup_kernel(whole_words), lookup_launch(args, features));
      continue;
    }
    const int64_t tasks = int64_t{plan.chunking.probes} + (args.end_bag - args.first_bag);
    enqueue(
        embedding::pool_kernel(common_bits(features), bags.pooling == Pooling::kMax, whole_words),
        {dim3(ceil_div(tasks << plan.sharing.warps_shift, embedding::kPoolWarps)),
         dim3(kWarpSize, embedding::kPoolWarps), dim3()});
    if (plan.chunking.probes > 0) {
      enqueue(embedding::combine_kernel(),
              {dim3(plan.combine_blocks), dim3(kWarpSize, embedding::kCombineWarps), dim3()});
    }
  }
}

}  // namespace qk::cuda
