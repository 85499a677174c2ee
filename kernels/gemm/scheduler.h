// Cuts a product into tasks, and hands them out. The kernels know of the whole product only its k.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/divisor.h"

namespace qk::cuda {

// Some rows of some weights, times some rows of x.
struct Task {
  const uint8_t *payload;
  int first_strip;
  int strips;
  int first_x_row;
  int x_rows;
};

// Of the strips of W, or the rows of x.
class Cut {
 public:
  // Into pieces of whole units that differ by at most one, with the larger ones first.
  static Cut evenly(int total, int pieces, int unit = 1) {
    return {total, pieces, total / unit / pieces * unit, total / unit % pieces, unit};
  }

  // Into pieces of this size, and a remainder.
  static Cut every(int total, int size) {
    return {total, static_cast<int>(ceil_div(total, size)), size, 0, 0};
  }

  [[nodiscard]] QK_HOST_DEVICE int pieces() const { return pieces_; }
  [[nodiscard]] QK_HOST_DEVICE int begin(int piece) const {
    return piece * size_ + (piece < larger_ ? piece : larger_) * unit_;
  }
  [[nodiscard]] QK_HOST_DEVICE int size(int piece) const {
    const int whole = size_ + (piece < larger_ ? unit_ : 0);
    const int left = total_ - begin(piece);
    return whole < left ? whole : left;
  }

 private:
  Cut(int total, int pieces, int size, int larger, int unit)
      : total_(total), pieces_(pieces), size_(size), larger_(larger), unit_(unit) {}

  int total_;
  int pieces_;
  int size_;
  int larger_;  // pieces that have a unit more
  int unit_;
};

// Tasks that run together should share their operands in L2, so the order goes through all of W for
// one *sweep* of rows of x before the next.
class Scheduler {
 public:
  // When paired, tasks 2i and 2i + 1 have the same rows of x.
  Scheduler(const uint8_t *payload, Cut strips, Cut x_rows, bool paired = false)
      : payload_(payload),
        strips_(strips),
        x_rows_(x_rows),
        tasks_(strips.pieces() * x_rows.pieces()),
        pair_bit_(paired ? 1 : 0),
        sweep_pieces_(std::min(x_rows.pieces(), kSweepRows / x_rows.size(0))),
        last_sweep_pieces_((x_rows.pieces() - 1) % sweep_pieces_.value() + 1),
        sweep_tasks_(sweep_pieces_.value() * strips.pieces()) {}

  [[nodiscard]] int most_x_rows() const { return x_rows_.size(0); }
  [[nodiscard]] int n_tasks() const { return strips_.pieces(); }
  [[nodiscard]] int m_tasks() const { return x_rows_.pieces(); }
  [[nodiscard]] QK_HOST_DEVICE uint32_t tasks() const { return tasks_; }

  [[nodiscard]] QK_HOST_DEVICE Task task(uint32_t index) const {
    const uint32_t sweep = index / sweep_tasks_;
    const uint32_t first = sweep * sweep_tasks_.value();
    const Divisor pieces =
        first + sweep_tasks_.value() > tasks_ ? last_sweep_pieces_ : sweep_pieces_;
    const uint32_t within = (index - first) >> pair_bit_;
    const uint32_t quotient = within / pieces;
    const auto of_w = static_cast<int>(quotient << pair_bit_ | (index & pair_bit_));
    const auto of_x =
        static_cast<int>(sweep * sweep_pieces_.value() + within - quotient * pieces.value());
    return task_at(of_w, of_x);
  }

#ifdef __CUDACC__
  // For a grid of (n_tasks, any, m_tasks). With few rows of x, even finding an index's place would
  // show in a kernel's time.
  [[nodiscard]] __device__ Task own_task() const {
    return task_at(static_cast<int>(blockIdx.x), static_cast<int>(blockIdx.z));
  }

  // As a range, the tasks of a persistent kernel's CTA, which take them in turn. It may get none.
  struct Cursor {
    const Scheduler &scheduler;
    uint32_t index;

    __device__ Task operator*() const { return scheduler.task(index); }
    __device__ void operator++() { index += gridDim.x; }
    __device__ bool operator!=(uint32_t end) const { return index < end; }
  };
  [[nodiscard]] __device__ Cursor begin() const { return {*this, blockIdx.x}; }
  [[nodiscard]] __device__ uint32_t end() const { return tasks_; }
#endif

 private:
  static constexpr int kSweepRows = 1024;

  [[nodiscard]] QK_HOST_DEVICE Task task_at(int of_w, int of_x) const {
    return {payload_, strips_.begin(of_w), strips_.size(of_w), x_rows_.begin(of_x),
            x_rows_.size(of_x)};
  }

  const uint8_t *payload_;
  Cut strips_;
  Cut x_rows_;
  uint32_t tasks_;
  uint32_t pair_bit_;
  Divisor sweep_pieces_;  // of x
  Divisor last_sweep_pieces_;
  Divisor sweep_tasks_;
};

}  // namespace qk::cuda
