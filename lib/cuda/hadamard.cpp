#include "lib/cuda/hadamard.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "lib/cuda/runtime.h"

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
  return split.width() >= transform::kLine &&
         std::ranges::all_of(std::array{call.x, call.y, call.bias, call.addend}, aligned) &&
         is_aligned(call.before, kAlignment) && is_aligned(call.after, kAlignment) &&
         is_aligned(call.bias_factors, kAlignment);
}

}  // namespace

TransformPlan plan_transform(int multiprocessors, int64_t rows, int64_t length) {
  const int order = hadamard::order_of(length);
  const int piece_shift = std::countr_zero(static_cast<uint64_t>(length / order));
  const auto halved = [&](const Split &split) {
    return Split(order, piece_shift, split.part_shift + 1);
  };
  Split split(order, piece_shift, 0);
  while (split.runs() * transform::kRun > transform::kMaxFold) {
    split = halved(split);
  }
  if (rows * split.parts() > multiprocessors) {
    constexpr int kRounds = 4;
    return {split, static_cast<int>(round_up(ceil_div(split.runs(), 2 * kRounds), kWarpSize))};
  }
  while (split.runs() > transform::kMaxThreads && split.width() > transform::kLine &&
         rows * split.parts() * 2 <= multiprocessors) {
    split = halved(split);
  }
  return {split, static_cast<int>(
                     std::min<int64_t>(round_up(split.runs(), kWarpSize), transform::kMaxThreads))};
}

Transforms::Transforms(Job &job, int multiprocessors, bool dependent_launch)
    : multiprocessors_(multiprocessors), dependent_launch_(dependent_launch) {
  for (const DType type : {DType::kNone, DType::kFloat16, DType::kBFloat16, DType::kFloat32}) {
    for (const bool has_before : {false, true}) {
      load_with_shared_memory(transform::find_kernel(type, has_before), transform::kMaxSharedBytes);
    }
  }
  check(cudaGetSymbolAddress(reinterpret_cast<void **>(&signs_), transform::signs_symbol()),
        "finding the Hadamard matrices");
  const auto all = hadamard::all_signs();
  job.copy(signs_, all.data(), all.size_bytes());  // other contexts write the same bytes
}

void Transforms::enqueue(const hadamard::Transform &call, cudaStream_t stream) const {
  const int64_t length = call.x.columns;
  const auto [split, threads] = plan_transform(multiprocessors_, call.x.rows, length);
  const Kernel<transform::Args> kernel = transform::find_kernel(
      has_aligned_runs(call, split) ? call.x.type : DType::kNone, call.before != nullptr);

  transform::Args args{.call = call,
                       .split = split,
                       .signs = signs_ + hadamard::signs_index(split.order, call.transposed),
                       .rounds = static_cast<int>(ceil_div(split.runs(), threads)),
                       .precedes_product = call.before != nullptr};
  args.call.factor /= std::sqrt(static_cast<float>(length));
  // Only long rows have parts, and no memory holds enough of those to overflow the grid.
  const Launch launch{.grid = dim3(call.x.rows * split.parts()),
                      .block = dim3(threads),
                      .cluster = dim3(),
                      .shared_bytes = split.shared_bytes(),
                      .dependent = dependent_launch_};
  launch_kernel(kernel, launch, stream, args);
}

}  // namespace qk::cuda
