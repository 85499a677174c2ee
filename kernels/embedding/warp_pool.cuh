// A warp pools some columns of some positions. Latency is the whole cost, so loads come in bursts.
//
// The warp is one, two or four *teams* of lanes. In a *round* it takes 32 positions: each lane
// loads one index, and that row's scale and bias. In each *step* of the round, every team reads
// the row of one of its lanes, a word a lane. Up to 16 steps' words are in flight at once.
//
//   two teams    lane        0  1  2 ... 15 | 16 17 18 ... 31
//                position    0  2  4 ... 30 |  1  3  5 ... 31     so a short bag takes few steps
#pragma once

#include "kernels/embedding/faults.cuh"
#include "kernels/embedding/words.cuh"
#include "kernels/ptx/copy.cuh"

namespace qk::cuda::embedding {

// Otherwise the compiler would add the pointer's parts up again wherever it is used.
__device__ __forceinline__ const uint8_t *kept_whole(const uint8_t *global) {
  asm volatile("" : "+l"(global));
  __builtin_assume(__isGlobal(global) != 0);
  return global;
}

template <int kBits, bool kMax, bool kWholeWords>
class WarpPool {
 public:
  static constexpr int kColumns = 32 / kBits;  // of a lane

  float pooled[kColumns];  // every team ends with the results

  // A team has 2^team_shift lanes. `word` is this lane's within a row.
  __device__ WarpPool(const Args &args, const Feature &feature, Extent extent, int team_shift,
                      int word)
      : table_(feature.table),
        format_(with_known_bits<kBits>(table_.format)),
        team_lanes_(static_cast<int>(kept(1 << team_shift))),
        member_(static_cast<int>(threadIdx.x) & (team_lanes_ - 1)),
        row_stride_(kept(table_.row_stride)),
        // Skipped positions read row 0. Where there is none, any word that exists will do.
        codes_(kept_whole(table_.rows == 0
                              ? static_cast<const uint8_t *>(args.bags.indices.data)
                              : table_.data + (format_.codes_at() + word * kWordBytes))),
        bytes_(format_.code_bytes() - word * kWordBytes) {
#pragma unroll
    for (float &value : pooled) {
      value = kMax ? NAN : 0;
    }
    const Bags &bags = args.bags;
    const int place = (member_ * kWarpSize + static_cast<int>(threadIdx.x) - member_) >> team_shift;
    const auto length = static_cast<int>(extent.length());
    for (int done = 0; done < length; done += kWarpSize) {
      int32_t row = kNoRow;
      float weight = 0;
      if (done + place < length) {
        const int64_t position = extent.begin + (done + place);
        weight = bags.weight(position);
        row = select_row(table_, bags.indices[position], position,
                         ReportFault{args.fault, feature.number});
      }
      __syncwarp();
      add_round(row, weight,
                ((min(length - done, kWarpSize) << team_shift) + kWarpSize - 1) / kWarpSize);
    }
    merge_teams();
  }

 private:
  // With this lane's own row and weight.
  __device__ void add_round(int32_t row, float weight, int steps) {
    float biases = 0;
    if (steps <= 2) {
      biases = add_steps<2>(row, weight, 0);
    } else if (kBurst > kMinTeamLanes && steps <= kMinTeamLanes) {
      biases = add_steps<kMinTeamLanes>(row, weight, 0);
    } else {
#pragma unroll 1
      for (int first = 0; first < steps; first += kBurst) {
        biases += add_steps<kBurst>(row, weight, first);
      }
    }
    if constexpr (!kMax && kBits < 16) {
      // Codes are never negative, so the biases join every round, before the sums grow large.
#pragma unroll
      for (int distance = 1; distance < kWarpSize; distance *= 2) {
        const float others = __shfl_xor_sync(~0U, biases, distance);
        biases += distance < kMinTeamLanes || distance < team_lanes_ ? others : 0;
      }
#pragma unroll
      for (float &sum : pooled) {
        sum += biases;
      }
    }
  }

  // Returns this lane's weighted bias, if its row was among the steps.
  template <int kSteps>
  __device__ float add_steps(int32_t row, float weight, int first) {
    // A position with no row reads row 0 and gives it no weight, which is cheaper than a branch.
    const uint32_t rows = __shfl_down_sync(~0U, max(row, 0), first);
    const bool takes_part = row != kNoRow && static_cast<uint32_t>(member_ - first) < kSteps;
    uint32_t words[kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const uint32_t step_row = __shfl_sync(~0U, rows, step, team_lanes_);
      words[step] = load_word<kWholeWords>(codes_ + uint64_t{step_row} * row_stride_, bytes_);
    }
    // Last, since every product needs it: then no load of codes is put off until after a wait.
    Affine own{kMax ? NAN : 0, 0};
    if (takes_part) {
      own = load_affine<kBits, kWholeWords>(table_.row(row), format_, weight);
    }
    const float scales = __shfl_down_sync(~0U, own.scale, first);
    const float biases = kMax ? __shfl_down_sync(~0U, own.bias, first) : 0;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const float scale = __shfl_sync(~0U, scales, step, team_lanes_);
      const float bias = kMax ? __shfl_sync(~0U, biases, step, team_lanes_) : 0;
      const uint32_t word = kBits == 16 && scale == 0 ? 0 : words[step];  // it may hold infinities
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        const float code = code_of<kBits>(word, column);
        pooled[column] = kMax ? fmaxf(pooled[column], fmaf(scale, code, bias))
                              : fmaf(scale, code, pooled[column]);
      }
    }
    return own.bias;
  }

  __device__ void merge_teams() {
#pragma unroll 1
    for (int distance = team_lanes_; distance < kWarpSize; distance *= 2) {
#pragma unroll
      for (float &value : pooled) {
        const float other = __shfl_xor_sync(~0U, value, distance);
        value = kMax ? fmaxf(value, other) : value + other;
      }
    }
  }

  // Bytes that are loaded one by one take a register each, and 2-bit rows have the most sums.
  static constexpr int kBurst = kWholeWords && kBits > 2 ? 16 : kMinTeamLanes;

  const TableView &table_;
  const RowFormat format_;
  const int team_lanes_;
  const int member_;  // this lane's number in its team
  const uint32_t row_stride_;
  const uint8_t *const codes_;  // this lane's word of row 0
  const int bytes_;             // from there to the end of the codes
};

}  // namespace qk::cuda::embedding
