// A task's rows of x, as a producer warp copies them. Neighbouring rows come by TMA. That cannot
// gather, so rows that lie anywhere come by cp.async, with the scales of byte x. So do scales that
// a task needs only once.
#pragma once

#include "kernels/gemm/wgmma/place.cuh"

namespace qk::cuda::wgmma {

template <typename Config>
class XRows {
  static constexpr int kPanels = stage_panels(Config::kXRows, Config::kByteX);
  static constexpr int kElementBytes = Config::kByteX ? 1 : 2;
  static constexpr int kPanelBytes = Config::kXRows * kPanelRowBytes;
  static constexpr int kLaneRows = (Config::kXRows + kWarpSize - 1) / kWarpSize;
  static constexpr int kBatchRows = 16;  // whose copies overlap

 public:
  __device__ XRows(const Args &args, const Task &task, int lane)
      : args_(args), first_(task.first_x_row), count_(task.x_rows), lane_(lane) {
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      const int row = first_ + min(i * kWarpSize + own_row(), count_ - 1);
      rows_[i] = args.tiling.gathers ? args.scheduler.gathered_row(row) : row;
    }
  }

  // Before the stage's panels.
  __device__ void copy_scales(const Ring &ring, int group) const {
    const Matrix &scales = args_.product.x_scales;
    const float *from = static_cast<const float *>(scales.data) + group * scales.row_stride;
    float *to = x_scales_of<Config>(args_, ring);
    if (Config::kXHasGroups && !args_.tiling.gathers) {
      const int before = first_ % kAlignedScales;
      const int bytes = (before + count_ + kAlignedScales - 1) / kAlignedScales * kInputAlignment;
      if (is_elected()) {
        ring.full().expect(bytes);
        copy_bulk(shared_address(to), from + first_ - before, bytes, ring.full(), l2_policy(false));
      }
      return;
    }
    to += Config::kXHasGroups ? own_row() : x_scale_at(own_row());
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      copy4_async_or_zero(to + i * kWarpSize, from + rows_[i], true);
    }
    ring.full().await_copies();
    __syncwarp();
  }

  // Fills the ring's current stage. `stage` counts along the rows of x, and picks the columns.
  __device__ void copy_panels(const Ring &ring, int stage) const {
    if (!args_.tiling.gathers) {
      if (is_elected()) {
        copy_boxes(ring, stage * kPanels * kPanelRowBytes / kElementBytes);
      }
      return;
    }
#pragma unroll 1
    for (int panel = 0; panel < kPanels; ++panel) {
      gather(ring.stage() + panel * kPanelBytes, (stage * kPanels + panel) * kPanelRowBytes);
    }
    wait_for_all_copies();
    fence_async_proxy();  // for wgmma
    __syncwarp();
    if (is_elected()) {
      ring.full().arrive();
    }
  }

 private:
  // Of each 32 rows, the one whose place in x this lane holds. It is among those that the lane's
  // group of eight copies, so gather() shuffles only within a group.
  [[nodiscard]] __device__ int own_row() const { return lane_ % 8 * 4 + lane_ / 8; }

  __device__ void copy_boxes(const Ring &ring, int column) const {
    const bool paired = is_paired<Config>(args_);
    const int box_bytes = args_.box_rows * kPanelRowBytes;
    ring.full().arrive_expecting(kPanels * box_bytes * (paired ? 2 : 1));
    for (int panel = 0; panel < kPanels; ++panel, column += kPanelColumns) {
      const uint32_t to = ring.stage() + panel * kPanelBytes;
      if (paired) {
        const int half = blockIdx.x % 2;
        copy_box_to_pair(to + half * box_bytes, &args_.x_map, first_ + half * args_.box_rows,
                         column, ring.full());
      } else {
        copy_box(to, &args_.x_map, first_, column, ring.full());
      }
    }
  }

  // Eight lanes copy each row. Columns past the edge become zeros.
  __device__ void gather(uint32_t panel, int first_byte) const {
    const Matrix &x = args_.product.x;
    const int piece = lane_ % 8;
    const int byte = first_byte + piece * kLaneBytes;
    const bool is_inside = byte < static_cast<int>(x.columns) * kElementBytes;
    const uint8_t *from = static_cast<const uint8_t *>(x.data) + (is_inside ? byte : 0);
    auto row_bytes = static_cast<uint32_t>(x.row_stride * kElementBytes);
    const uint32_t to = panel + lane_ / 8 * kPanelRowBytes + (piece ^ lane_ / 8) * kLaneBytes;
    asm("" : "+l"(from), "+r"(row_bytes));  // so that each address is one multiply-add
#pragma unroll
    for (int first = 0; first < Config::kXRows; first += kBatchRows) {
      if (first > 0 && first >= count_) {
        break;
      }
      uint32_t rows[kBatchRows / 4];
#pragma unroll
      for (int i = 0; i < kBatchRows / 4; ++i) {
        rows[i] = __shfl_sync(~0U, rows_[first / kWarpSize], first % kWarpSize / 4 + i, 8);
      }
#pragma unroll
      for (int i = 0; i < kBatchRows / 4; ++i) {
        const uint32_t at = (to ^ i % 2 * 4 * kLaneBytes) + (first + 4 * i) * kPanelRowBytes;
        copy16_async_or_zero(shared_pointer(at), from + uint64_t{rows[i]} * row_bytes, is_inside);
      }
    }
  }

  const Args &args_;
  int first_;
  int count_;
  int lane_;
  uint32_t rows_[kLaneRows];  // of x: the task's row 32 * i + own_row(), or its last
};

}  // namespace qk::cuda::wgmma
