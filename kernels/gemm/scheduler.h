// Cuts a product into tasks, and hands them out. The kernels know of the whole product only its k.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/divisor.h"
#include "kernels/gemm/routes.h"

namespace qk::cuda {

// Some rows of some weights, times some rows of x.
struct Task {
  const uint8_t *payload;
  int first_strip;
  int strips;
  int first_x_row;
  int x_rows;
  int first_y_row;  // counted as rows of x are, where those are terms
  int bias_row;
  bool shares_weights;  // with another task

  // Only in a grouped product. Nothing else of such a task means anything.
  [[nodiscard]] QK_HOST_DEVICE bool is_empty() const { return x_rows <= 0; }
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
//
// A grouped product's tasks come from device memory. Take none before reading the weights is
// allowed: see Product::early_reads.
class Scheduler {
 public:
  // When paired, tasks 2i and 2i + 1 have the same rows of x. Routes replace the cut of x.
  Scheduler(const uint8_t *payload, Cut strips, Cut x_rows, bool paired = false,
            const Routes &routes = {})
      : payload_(payload),
        strips_(strips),
        x_rows_(routes.pieces == 0
                    ? x_rows
                    : Cut::every(routes.pieces * routes.piece_rows, routes.piece_rows)),
        routes_(routes),
        tasks_(strips.pieces() * x_rows_.pieces()),
        pair_bit_(paired ? 1 : 0),
        sweep_pieces_(routes.pieces == 0 ? std::min(x_rows.pieces(), kSweepRows / x_rows.size(0))
                                         : 1),
        last_sweep_pieces_((x_rows_.pieces() - 1) % sweep_pieces_.value() + 1),
        sweep_tasks_(sweep_pieces_.value() * strips.pieces()) {}

  [[nodiscard]] int most_x_rows() const { return x_rows_.size(0); }
  [[nodiscard]] int n_tasks() const { return strips_.pieces(); }
  [[nodiscard]] int m_tasks() const { return x_rows_.pieces(); }
  [[nodiscard]] QK_HOST_DEVICE uint32_t tasks() const { return tasks_; }

  // Where a task's row lies in an x that has not been sorted.
  [[nodiscard]] QK_HOST_DEVICE int gathered_row(int row) const { return routes_.x_rows[row]; }

  // Whether there is work at this place in the order. If not, there is none after it.
  [[nodiscard]] QK_HOST_DEVICE bool has_task(uint32_t index) const {
    return index < tasks_ &&
           (routes_.sweeps == nullptr || routes_.sweeps[index / sweep_tasks_].rows != 0);
  }

  // The one at such a place.
  [[nodiscard]] QK_HOST_DEVICE Task task(uint32_t index) const {
    const uint32_t sweep = index / sweep_tasks_;
    if (routes_.sweeps != nullptr) {
      const Sweep sorted = routes_.sweeps[sweep];
      const uint32_t within = (index - sorted.first_piece * sweep_tasks_.value()) >> pair_bit_;
      const uint32_t quotient = sorted.pieces == 1 ? within : within / sorted.pieces;
      return sorted_task(piece_of_w(quotient, index), sorted,
                         static_cast<int>(within - quotient * sorted.pieces));
    }
    const uint32_t first = sweep * sweep_tasks_.value();
    const Divisor pieces =
        first + sweep_tasks_.value() > tasks_ ? last_sweep_pieces_ : sweep_pieces_;
    const uint32_t within = (index - first) >> pair_bit_;
    const uint32_t quotient = within / pieces;
    return dense_task(
        piece_of_w(quotient, index),
        static_cast<int>(sweep * sweep_pieces_.value() + within - quotient * pieces.value()));
  }

  // For a piece of W and one of x. It may be empty.
  [[nodiscard]] QK_HOST_DEVICE Task task_at(int of_w, int of_x) const {
    if (routes_.pieces == 0) {
      return dense_task(of_w, of_x);
    }
    if (routes_.sweeps == nullptr) {
      return choice_task(of_w, of_x);
    }
    const Sweep sweep = routes_.sweeps[of_x];
    return sorted_task(of_w, sweep, of_x - sweep.first_piece);
  }

#ifdef __CUDACC__
  // For a grid of (n_tasks, any, m_tasks). With few rows of x, even finding an index's place would
  // show in a kernel's time.
  [[nodiscard]] __device__ Task own_task() const {
    return task_at(static_cast<int>(blockIdx.x), static_cast<int>(blockIdx.z));
  }

  // As a range, the tasks of a persistent kernel's CTA, which take them in turn. It may get none.
  struct End {};
  struct Cursor {
    const Scheduler &scheduler;
    uint32_t index;

    __device__ Task operator*() const { return scheduler.task(index); }
    __device__ void operator++() { index += gridDim.x; }
    __device__ bool operator!=(End) const { return scheduler.has_task(index); }
  };
  [[nodiscard]] __device__ Cursor begin() const { return {*this, blockIdx.x}; }
  [[nodiscard]] __device__ End end() const { return {}; }
#endif

 private:
  static constexpr int kSweepRows = 1024;

  [[nodiscard]] QK_HOST_DEVICE int piece_of_w(uint32_t pair, uint32_t index) const {
    return static_cast<int>(pair << pair_bit_ | (index & pair_bit_));
  }

  [[nodiscard]] QK_HOST_DEVICE Task dense_task(int of_w, int of_x) const {
    const int row = x_rows_.begin(of_x);
    return {payload_, strips_.begin(of_w), strips_.size(of_w), row, x_rows_.size(of_x), row,
            0,        x_rows_.pieces() > 1};
  }

  [[nodiscard]] QK_HOST_DEVICE Task expert_task(int of_w, int expert, int first_row,
                                                int rows) const {
    return {payload_ + expert * routes_.payload_stride,
            strips_.begin(of_w),
            strips_.size(of_w),
            first_row,
            rows,
            first_row,
            expert,
            false};
  }

  [[nodiscard]] QK_HOST_DEVICE Task sorted_task(int of_w, const Sweep &sweep, int piece) const {
    const int before = piece * sweep.piece_rows;
    const int left = sweep.rows - before;
    Task task = expert_task(of_w, sweep.expert, sweep.first_row + before,
                            left < sweep.piece_rows ? left : sweep.piece_rows);
    task.shares_weights = sweep.pieces > 1;
    return task;
  }

  [[nodiscard]] QK_HOST_DEVICE Task choice_task(int of_w, int choice) const {
    const int expert = routes_.routing.expert_of(choice);
    Task task =
        expert_task(of_w, expert == kSkipped ? 0 : expert, choice, expert == kSkipped ? 0 : 1);
    task.first_x_row = static_cast<int>(static_cast<uint32_t>(choice) / routes_.choices_per_x_row);
    return task;
  }

  const uint8_t *payload_;
  Cut strips_;
  Cut x_rows_;
  Routes routes_;
  uint32_t tasks_;
  uint32_t pair_bit_;
  Divisor sweep_pieces_;  // of x; 1 where sweeps come from a table
  Divisor last_sweep_pieces_;
  Divisor sweep_tasks_;
};

}  // namespace qk::cuda
