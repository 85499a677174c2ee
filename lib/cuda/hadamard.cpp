#include "lib/cuda/hadamard.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "lib/cuda/job.h"
#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {
namespace {

using transform::Split;

bool has_aligned_runs(const hadamard::Transform &call, const Split &split) {
  constexpr int kAlignment = 16;
  const auto aligned = [](const Matrix &matrix) {
    return matrix.data == nullptr ||
           (matrix.column_stride == 1 && is_aligned(matrix.data, kAlignment) &&
            (matrix.rows == 1 || matrix.row_stride * size_of(matrix.type) % kAlignment == 0));
  };
  return split.width >= transform::kLine &&
         std::ranges::all_of(std::array{call.x, call.y, call.bias, call.addend}, aligned) &&
         is_aligned(call.before, kAlignment) && is_aligned(call.after, kAlignment) &&
         is_aligned(call.bias_factors, kAlignment);
}

}  // namespace

TransformPlan plan_transform(int sm_count, int64_t rows, int64_t length, bool has_before) {
  Split split(length, 0);
  const auto halve = [&] { split = Split(length, static_cast<int>(split.part_shift) + 1); };
  const auto threads_for = [&](int runs_each, int64_t most) {
    return static_cast<int>(std::min(round_up(ceil_div(split.runs, runs_each), kWarpSize), most));
  };
  while (split.runs * transform::kRun > transform::kMaxFold) {
    halve();
  }
  // With many rows, small CTAs in different phases keep an SM busy. Halving them
  // pays only if there are no multipliers to read twice.
  if (rows * split.parts > sm_count) {
    if (!has_before && split.order > 1 && split.runs * transform::kRun > transform::kMaxFold / 2) {
      halve();
    }
    return {split, threads_for(split.order == 1 ? 4 : 8, transform::kMaxThreads / 2),
            split.order > transform::kTilePieces};
  }
  // With few, more parts shorten every phase but the first, which they lengthen. They lengthen it
  // more when the multipliers are read too.
  const auto gains = [&] {
    constexpr unsigned kFewRuns = 96;
    return split.runs > transform::kMaxThreads ||
           (split.runs > kFewRuns && split.parts < (has_before ? 4 : 8));
  };
  while (gains() && split.width > transform::kLine && 2 * rows * split.parts <= sm_count) {
    halve();
  }
  // Large orders leave few parts, and more of H than one SM's tensor cores should take.
  constexpr int kTensorCores = 4;
  const int64_t tiles = ceil_div(split.order, transform::kTilePieces);
  const int64_t tasks = tiles > 2 ? tiles * ceil_div(split.width, transform::kLine) : 1;
  const int64_t shares = std::min(ceil_div(tasks, kTensorCores), sm_count / (rows * split.parts));
  return {split, threads_for(1, transform::kMaxThreads), false, static_cast<int>(shares)};
}

CudaTransforms::CudaTransforms(const Device &device, bool batch_invariant)
    : device_(device), batch_invariant_(batch_invariant) {
  for (const DType type : {DType::kNone, DType::kFloat16, DType::kBFloat16, DType::kFloat32}) {
    for (const bool has_before : {false, true}) {
      load_with_shared_memory(transform::find_kernel(type, has_before), transform::kMaxSharedBytes);
    }
  }
  check(cudaGetSymbolAddress(reinterpret_cast<void **>(&signs_), transform::signs_symbol()),
        "finding the Hadamard matrices");
  const auto all = hadamard::all_signs();
  // Other contexts write the same bytes.
  start_job(device.index, device.pool, nullptr)
      ->copy(signs_, all.data(), std::ssize(std::as_bytes(all)));
}

void CudaTransforms::apply(const hadamard::Transform &call, qk_stream stream) {
  const DeviceScope scope(device_.index);
  const int64_t length = call.x.columns;
  const int sm_count = device_.limits.sm_count;
  // The parts of a row decide the order of its sums, so invariance takes the plan for many rows.
  const int64_t planned_rows = batch_invariant_ ? sm_count + 1 : call.x.rows;
  const auto [split, threads, pairs_tiles, shares] =
      plan_transform(sm_count, planned_rows, length, call.before != nullptr);
  const Kernel<transform::Args> kernel = transform::find_kernel(
      has_aligned_runs(call, split) ? call.x.type : DType::kNone, call.before != nullptr);

  transform::Args args{
      .call = call,
      .split = split,
      .signs = signs_ + hadamard::signs_index(static_cast<int>(split.order), call.transposed),
      .pairs_tiles = pairs_tiles};
  args.call.factor /= std::sqrt(static_cast<float>(length));
  // Only long rows have parts, and no memory holds enough of those to overflow the grid.
  const Launch launch{.grid = dim3(call.x.rows * split.parts, shares),
                      .block = dim3(threads),
                      .cluster = dim3(),
                      .shared_bytes = split.shared_bytes(),
                      .dependent = device_.dependent_launch};
  launch_kernel(kernel, launch, stream, args);
}

}  // namespace qk::cuda
