// The constants of the cost model, in cycles unless they are factors. qkernels_fit rewrites each
// number after an equals sign; docs/performance.md says how.
#pragma once

namespace qk::cuda {

struct FamilyCosts {
  double tile;       // for one scheduler to decode a strip's tile at 4 bits
  double span;       // more for each further span in it
  double x_row;      // to multiply it by a row of x
  double lone_warp;  // factor: what a scheduler loses with only one warp
  double round;      // from one of a warp's tiles to its next
  double wave;       // to start and finish one
  double l2_byte;    // for the whole card
};

struct Costs {
  FamilyCosts gemv{.tile = 170,
                   .span = 30,
                   .x_row = 9,
                   .lone_warp = 1.5,
                   .round = 778,
                   .wave = 1500,
                   .l2_byte = 4e-05};
  FamilyCosts mma{.tile = 218,
                  .span = 21.4,
                  .x_row = 7,
                  .lone_warp = 0.49,
                  .round = 178,
                  .wave = 5900,
                  .l2_byte = 4.75e-06};
  FamilyCosts wgmma{.tile = 330,
                    .span = 19.2,
                    .x_row = 3.3,
                    .lone_warp = 0.0302,
                    .round = 128,
                    .wave = 5820,
                    .l2_byte = 3.61e-05};
  double memory = 0.998;  // factor
  double bytes = 0.27;    // factor: more for a tile of DecodeCost::kBytes
  double lookups = 0.45;  // likewise
  double dram_latency = 3780;
  double warp = 213;      // to set one up, for its scheduler
  double shared_run = 2;  // for a CTA to put 16 bytes of tables or of normalized x in shared memory
  double sums_kilobyte = 65.1;  // to write, with or without a split
  double cluster = 2250;
  double cluster_cta = 579;
  double pairing = 10600;
};

}  // namespace qk::cuda
