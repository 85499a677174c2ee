// What the host needs to know of the kernel in transform.cu.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/kernel.h"
#include "lib/core/hadamard.h"

namespace qk::cuda::transform {

inline constexpr int kRunShift = 3;
inline constexpr int kRun = 1 << kRunShift;  // neighbouring columns that a thread reads or writes
inline constexpr int kLineShift = 5;
inline constexpr int kLine = 1 << kLineShift;  // floats that fill the banks of shared memory
inline constexpr int kMixedPieces = 16;        // that a warp computes at a time
inline constexpr int kMaxThreads = 512;
inline constexpr int kMaxFold = 16384;  // floats
inline constexpr int kMaxSharedBytes = 80 << 10;

// How a row is divided, in the terms of lib/core/hadamard.h. A block's shared memory is:
//
//   the fold, a stretch a row | H, unless the order is 1 | each warp's peak
struct Split {
  int order;
  int part_shift;
  int width_shift;   // of a stretch
  int padded_shift;  // zeros fill a short stretch up to a line

  Split(int pieces, int piece_shift, int parts_shift)
      : order(pieces),
        part_shift(parts_shift),
        width_shift(piece_shift - parts_shift),
        padded_shift(std::max(width_shift, kLineShift)) {}

  [[nodiscard]] QK_HOST_DEVICE int parts() const { return 1 << part_shift; }
  [[nodiscard]] QK_HOST_DEVICE int width() const { return 1 << width_shift; }
  [[nodiscard]] QK_HOST_DEVICE int runs() const { return order << (padded_shift - kRunShift); }
  // The padding puts a column of four neighbouring stretches on different banks.
  [[nodiscard]] QK_HOST_DEVICE int pitch() const { return (1 << padded_shift) + kRun; }
  [[nodiscard]] QK_HOST_DEVICE int mixes() const {
    return (order + kMixedPieces - 1) / kMixedPieces;
  }
  [[nodiscard]] QK_HOST_DEVICE int sign_words() const {
    return order == 1 ? 0 : mixes() * kMixedPieces * hadamard::Signs::kRowWords;
  }
  [[nodiscard]] int shared_bytes() const {
    return 4 * (order * pitch() + sign_words() + kMaxThreads / kWarpSize);
  }
};

// The grid has a block for each part of each row, with a row's parts together.
struct Args {
  hadamard::Transform call;  // its factor includes 1 / sqrt(length)
  Split split;
  const hadamard::Signs *signs;
  int rounds;  // the most runs of the fold that one thread takes
  bool precedes_product;
};

// `x_type` is kNone for the kernel that takes any type and strides. The others need every operand's
// runs aligned to 16 bytes, and stretches of whole lines.
Kernel<Args> find_kernel(DType x_type, bool has_before);

// The address, on the current device, of room for hadamard::all_signs().
const void *signs_symbol();

}  // namespace qk::cuda::transform
