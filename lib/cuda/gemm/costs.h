// The constants of the cost model, in cycles unless they are factors. qkernels_fit rewrites each
// number after an equals sign; docs/architecture.md says how.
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

// clang-format off
struct Costs {
  FamilyCosts gemv{.tile = 139, .span = 15.8, .x_row = 4.45, .lone_warp = 1.49,
                   .round = 1300, .wave = 3930, .l2_byte = 5.55e-05};
  FamilyCosts mma{.tile = 243, .span = 26.4, .x_row = 8.29, .lone_warp = 0.443,
                  .round = 0.000476, .wave = 6510, .l2_byte = 5.51e-05};
  FamilyCosts wgmma{.tile = 263, .span = 5.62, .x_row = 3.98, .lone_warp = 0.209,
                    .round = 116, .wave = 6130, .l2_byte = 1.16e-05};
  FamilyCosts byte_mma{.tile = 117, .span = 0.901, .x_row = 4.38, .lone_warp = 0.71,
                       .round = 5.59e-05, .wave = 7360, .l2_byte = 3.56e-05};
  FamilyCosts byte_channel{.tile = 241, .span = 2.75, .x_row = 1.98, .lone_warp = 0.104,
                           .round = 2.3e-09, .wave = 4630, .l2_byte = 7.42e-06};
  FamilyCosts byte_tile{.tile = 187, .span = 0.959, .x_row = 2.96, .lone_warp = 0.538,
                        .round = 77.7, .wave = 4900, .l2_byte = 4.4e-06};
  FamilyCosts byte_groups{.tile = 260, .span = 0.782, .x_row = 2.71, .lone_warp = 0.00469,
                          .round = 0.565, .wave = 3880, .l2_byte = 4.41e-06};
  double memory = 0.958;  // factor
  double bytes = 0.377;  // factor: more for a tile of DecodeCost::kBytes
  double value_table = 0.567;  // likewise
  double dram_latency = 2470;
  double produced_tile = 433;  // for a producer to start the copies of one
  double warp = 450;  // to set one up, for its scheduler
  double shared_run = 1.06;  // to put 16 bytes of tables or of normalized x in shared memory
  double sums_kilobyte = 37.3;  // to write, with or without a split
  double cluster = 2790;
  double cluster_cta = 255;
  double pairing = 2150;
  double quantizing = 4840;  // a launch
  double quantized_byte = 0.00254;
};
// clang-format on

}  // namespace qk::cuda
