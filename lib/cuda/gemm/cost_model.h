#pragma once

#include <cstdint>

#include "lib/cuda/gemm/costs.h"
#include "lib/cuda/gemm/tilings.h"

namespace qk::cuda {

// How much of each thing one launch does, which the costs then weigh.
struct Work {
  FamilyCosts Costs::*family;
  double Costs::*harder;  // than decoding nibbles; or null
  double passes;          // over each tile
  double further_spans;   // in a tile
  double x_rows;          // that a tile is multiplied by
  double memory_cycles;   // to read the weights once
  double l2_bytes;
  // On the SM with the most work.
  double scheduler_tiles;
  double scheduler_warps;  // at one time
  double started_warps;
  double shared_runs;
  double waves;
  double rounds;          // of a wave
  double round_trips;     // to DRAM, in a wave, beyond those that the rounds hide
  double produced_tiles;  // in a wave
  double sums_kilobytes;
  double quantized_bytes;  // of byte x, in a launch that is needed only for that
  int cluster;
  bool paired;
};

Work work_of(const DeviceLimits &device, const WeightFormat &format, int64_t m,
             const Tiling &tiling, const Needs &needs = {});

// It is good for ranking tilings, and no more.
double estimate_cycles(const Work &work, const Costs &costs = {});

}  // namespace qk::cuda
