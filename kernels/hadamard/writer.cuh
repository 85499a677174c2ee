// From a CTA's transformed fold to its part of y.
#pragma once

#include "kernels/hadamard/mix.cuh"
#include "kernels/ptx/copy.cuh"

namespace qk::cuda::transform {

template <typename Runs>
class Writer {
 public:
  __device__ Writer(const Args &args, unsigned row, unsigned part, float factor)
      : call_(args.call),
        split_(args.split),
        y_(call_.y, row),
        row_(row),
        part_(part),
        factor_(factor) {}

  // For an order of 1.
  __device__ void copy(const Fold &fold) const {
#pragma unroll 1
    for (unsigned at = threadIdx.x * kRun; at < split_.width; at += blockDim.x * kRun) {
      Run runs[] = {fold.read(0, at)};
      finish(runs, {0, at});
    }
  }

  template <int kTiles>
  __device__ void mix_pieces(const Fold &fold, const uint32_t *signs) const {
    const unsigned lane = threadIdx.x % kWarpSize;
    const unsigned lines_shift = split_.padded_shift - kLineShift;
#pragma unroll 1
    for (unsigned task = uniform(threadIdx.x / kWarpSize) * gridDim.y + blockIdx.y;
         (task >> lines_shift) * kTiles * kTilePieces < split_.order;
         task += blockDim.x / kWarpSize * gridDim.y) {
      const unsigned first_piece = (task >> lines_shift) * kTiles * kTilePieces;
      const unsigned line = task & ((1 << lines_shift) - 1);
      Run runs[2 * kTiles];
      mix<kTiles>(runs, fold, signs, split_.order, first_piece, line);
      finish(runs, {first_piece + lane / 4, line * kLine + lane % 4 * kRun});
    }
  }

 private:
  // The runs lie eight pieces apart. Every load comes before the first store, or it would wait.
  template <int kRuns>
  __device__ void finish(Run (&runs)[kRuns], Place first) const {
    const int count = first.count(split_);
    const auto for_each_run = [&](auto body) {
#pragma unroll
      for (int i = 0; i < kRuns; ++i) {
        const Place place{first.piece + 8 * i, first.at};
        if (place.piece < split_.order) {
          body(runs[i], place.column(split_, part_));
        }
      }
    };
    if (call_.after != nullptr) {
      for_each_run(
          [&](Run &run, unsigned column) { run.multiply(Runs::read(call_.after, column, count)); });
    }
#pragma unroll
    for (Run &run : runs) {
      run.multiply(factor_);
    }
    if (call_.bias.data != nullptr) {
      for_each_run([&](Run &run, unsigned column) {
        Run bias = Runs::read({call_.bias, 0}, column, count);
        if (call_.bias_factors != nullptr) {
          bias.multiply(Runs::read(call_.bias_factors, column, count));
        }
        run.add(bias);
      });
    }
    if (call_.addend.data != nullptr) {
      for_each_run([&](Run &run, unsigned column) {
        run.add(Runs::read({call_.addend, row_}, column, count));
      });
    }
    for_each_run([&](Run &run, unsigned column) { Runs::write(y_, column, count, run); });
  }

  const hadamard::Transform &call_;
  const Split &split_;
  Row y_;
  unsigned row_;
  unsigned part_;
  float factor_;
};

}  // namespace qk::cuda::transform
