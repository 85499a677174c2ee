// The constants of the cost model, in cycles unless they are factors. qkernels_fit rewrites each
// number after an equals sign; docs/architecture.md says how.
#pragma once

namespace qk::cuda {

struct FamilyCosts {
  double tile;       // for one scheduler to decode a strip's tile at 4 bits
  double span;       // more for each further span in it; with byte x, each row that has groups
  double x_row;      // to multiply it by a row of x
  double lone_warp;  // factor: what a scheduler loses with only one warp
  double round;      // from one of a warp's tiles to its next
  double wave;       // to start and finish one
  double l2_byte;    // for the whole card
};

// clang-format off
struct Costs {
  FamilyCosts gemv{.tile = 139, .span = 22.5, .x_row = 4.06, .lone_warp = 1.45,
                   .round = 1230, .wave = 3470, .l2_byte = 6.76e-05};
  FamilyCosts mma{.tile = 234, .span = 43.8, .x_row = 8.21, .lone_warp = 0.536,
                  .round = 16.6, .wave = 6830, .l2_byte = 3.06e-05};
  FamilyCosts wgmma{.tile = 256, .span = 14.5, .x_row = 4.08, .lone_warp = 0.201,
                    .round = 160, .wave = 7770, .l2_byte = 1.18e-05};
  FamilyCosts byte_mma{.tile = 120, .span = 1, .x_row = 4.1, .lone_warp = 0.536,
                       .round = 16.6, .wave = 6830, .l2_byte = 3.06e-05};
  FamilyCosts byte_channel{.tile = 100, .span = 1, .x_row = 2.2, .lone_warp = 0.2,
                           .round = 160, .wave = 7770, .l2_byte = 1.18e-05};
  FamilyCosts byte_tile{.tile = 200, .span = 0.5, .x_row = 2.4, .lone_warp = 0.4,
                        .round = 160, .wave = 7770, .l2_byte = 1.18e-05};
  double memory = 0.97;  // factor
  double bytes = 0.298;  // factor: more for a tile of DecodeCost::kBytes
  double value_table = 0.3;  // likewise
  double dram_latency = 2470;
  double produced_tile = 429;  // for a producer to start the copies of one
  double warp = 526;  // to set one up, for its scheduler
  double shared_run = 0.94;  // to put 16 bytes of tables or of normalized x in shared memory
  double sums_kilobyte = 41.2;  // to write, with or without a split
  double cluster = 3010;
  double cluster_cta = 201;
  double pairing = 3270;
  double quantizing = 4000;  // a launch
  double quantized_byte = 0.002;
};
// clang-format on

}  // namespace qk::cuda
