// The cutting of y into tasks, and their order.
#pragma once

#include <algorithm>
#include <cstdint>

#include "lib/core/arithmetic.h"

namespace qk::cuda::wgmma {

// Pieces that differ in size by at most one, with the larger ones first.
class EvenCut {
 public:
  EvenCut(int total, int pieces)
      : pieces_(pieces), size_(total / pieces), larger_(total % pieces) {}

  [[nodiscard]] QK_HOST_DEVICE int pieces() const { return pieces_; }
  [[nodiscard]] QK_HOST_DEVICE int size(int piece) const {
    return size_ + (piece < larger_ ? 1 : 0);
  }
  [[nodiscard]] QK_HOST_DEVICE int begin(int piece) const {
    return piece * size_ + (piece < larger_ ? piece : larger_);
  }

 private:
  int pieces_;
  int size_;
  int larger_;
};

// One part of W times one block of rows of x.
struct Task {
  int first_band;
  int bands;
  int first_x_row;
  int x_rows;
};

// Tasks that run together should share their operands in L2, so the order goes through all of W for
// one *group* of blocks of x before the next.
//
// x is cut evenly too, and not into whole blocks and a remainder, because the copy engine is
// several times slower over rows that lie beyond the edge.
class Schedule {
 public:
  // When paired, tasks 2i and 2i + 1 have the same rows of x.
  Schedule(int bands, int parts, int64_t m, int block_x_rows, bool paired)
      : parts_(bands, parts),
        x_blocks_(static_cast<int>(m), static_cast<int>(ceil_div(m, block_x_rows))),
        group_blocks_(std::min(x_blocks_.pieces(), kGroupXRows / block_x_rows)),
        pair_bit_(paired ? 1 : 0) {}

  [[nodiscard]] int most_x_rows() const { return x_blocks_.size(0); }
  [[nodiscard]] QK_HOST_DEVICE int tasks() const { return x_blocks_.pieces() * parts_.pieces(); }

  [[nodiscard]] QK_HOST_DEVICE Task task(unsigned index) const {
    const int first_block =
        static_cast<int>(index / (group_blocks_ * parts_.pieces())) * group_blocks_;
    const int blocks_left = x_blocks_.pieces() - first_block;
    const unsigned blocks = blocks_left < group_blocks_ ? blocks_left : group_blocks_;
    const unsigned within = (index - first_block * parts_.pieces()) >> pair_bit_;
    const auto part = static_cast<int>(within / blocks << pair_bit_ | (index & pair_bit_));
    const int block = first_block + static_cast<int>(within % blocks);
    return {parts_.begin(part), parts_.size(part), x_blocks_.begin(block), x_blocks_.size(block)};
  }

 private:
  static constexpr int kGroupXRows = 1024;

  EvenCut parts_;
  EvenCut x_blocks_;
  int group_blocks_;
  unsigned pair_bit_;
};

}  // namespace qk::cuda::wgmma
