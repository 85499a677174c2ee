// What the host needs to know of the kernel in transform.cu.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/kernel.h"
#include "lib/core/hadamard.h"

namespace qk::cuda::transform {

inline constexpr int kRunShift = 3;
inline constexpr int kRun = 1 << kRunShift;  // neighbouring columns that a thread reads or writes
inline constexpr int kLineShift = 5;
inline constexpr int kLine = 1 << kLineShift;  // floats that fill the banks of shared memory
inline constexpr int kTilePieces = 16;         // of the result, in one product by H
inline constexpr int kMaxThreads = 512;
inline constexpr int kMaxFold = 16384;  // floats
inline constexpr int kMaxSharedBytes = 80 << 10;

// How a row is divided, in the terms of lib/core/hadamard.h. A CTA's shared memory is:
//
//   the fold, a stretch a row | H, unless the order is 1 | each warp's peak
struct Split {
  unsigned order;
  unsigned part_shift;
  unsigned width_shift;   // of a stretch
  unsigned padded_shift;  // zeros fill a short stretch up to a line
  unsigned parts;
  unsigned width;
  unsigned runs;   // of the fold
  unsigned pitch;  // a run more than a stretch, which puts four stretches on different banks
  unsigned sign_words;

  Split(int64_t length, int parts_shift)
      : order(hadamard::order_of(length)),
        part_shift(parts_shift),
        width_shift(std::countr_zero(static_cast<uint64_t>(length / order)) - part_shift),
        padded_shift(std::max<unsigned>(width_shift, kLineShift)),
        parts(1 << part_shift),
        width(1 << width_shift),
        runs(order << (padded_shift - kRunShift)),
        pitch((1 << padded_shift) + kRun),
        sign_words(order == 1 ? 0 : round_up(order, 2 * kTilePieces) * hadamard::Signs::kRowWords) {
  }

  [[nodiscard]] int shared_bytes() const {
    return static_cast<int>(4 * (order * pitch + sign_words + kMaxThreads / kWarpSize));
  }
};

// The grid is (each part of each row, shares). A part's CTAs all make the same fold, and share
// out the product by H.
struct Args {
  hadamard::Transform call;  // its factor includes 1 / sqrt(length)
  Split split;
  const hadamard::Signs *signs;
  bool pairs_tiles;  // a warp takes two: less work, but fewer warps share it
};

// `x_type` is kNone for the kernel that takes any type and strides. The others need every operand's
// runs aligned to 16 bytes, and stretches of whole lines.
Kernel<Args> find_kernel(DType x_type, bool has_before);

// The address, on the current device, of room for hadamard::all_signs().
const void *signs_symbol();

}  // namespace qk::cuda::transform
