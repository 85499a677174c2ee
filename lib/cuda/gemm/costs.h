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
  FamilyCosts gemv{.tile = 131,
                   .span = 45.1,
                   .x_row = 6.07,
                   .lone_warp = 1.23,
                   .round = 1190,
                   .wave = 3460,
                   .l2_byte = 6.54e-05};
  FamilyCosts mma{.tile = 234,
                  .span = 70.6,
                  .x_row = 8.78,
                  .lone_warp = 0.386,
                  .round = 320,
                  .wave = 5890,
                  .l2_byte = 2.96e-05};
  FamilyCosts wgmma{.tile = 318,
                    .span = 20.2,
                    .x_row = 3.66,
                    .lone_warp = 0.135,
                    .round = 254,
                    .wave = 6390,
                    .l2_byte = 1.79e-05};
  double memory = 1.01;      // factor
  double bytes = 0.1;        // factor: more for a tile of DecodeCost::kBytes
  double lookups = 0.2;      // likewise
  double value_table = 0.7;  // likewise
  double dram_latency = 3480;
  double warp = 461;  // to set one up, for its scheduler
  double shared_run =
      1.41;  // for a CTA to put 16 bytes of tables or of normalized x in shared memory
  double sums_kilobyte = 62.9;  // to write, with or without a split
  double cluster = 2040;
  double cluster_cta = 351;
  double pairing = 5000;
};

}  // namespace qk::cuda
