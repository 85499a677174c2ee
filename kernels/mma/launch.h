// What the host needs to know of the kernel in kernel.cuh.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "kernels/product.h"

namespace qk::cuda::mma {

inline constexpr int kWarpStrips = 2;  // that a warp multiplies by the same registers of x

QK_HOST_DEVICE constexpr int max_warps(int x_rows) { return x_rows <= 16 ? 16 : 8; }

struct Tiling {
  int x_rows = 8;      // that a block takes: 8, 16, 32 or 64
  int team_warps = 1;  // warps of a team: they take different strips and share their tile of x
  int teams = 1;       // teams of a block, a power of two: they take different tiles along k
  int cluster = 1;     // blocks of a cluster: likewise
  int stages = 3;
  int trigger = 4;

  [[nodiscard]] QK_HOST_DEVICE int block_strips() const { return team_warps * kWarpStrips; }
  [[nodiscard]] QK_HOST_DEVICE int warps() const { return team_warps * teams; }
  [[nodiscard]] QK_HOST_DEVICE int k_slices() const { return teams * cluster; }
};

// A block's shared memory is a ring of stages. Each holds, for every team, in whole 128-byte lines:
//
//   x[x_rows][two panels' rows] | for each warp: codes[2 strips], records[2 strips]
//
// At the end, the teams' sums take its place.
struct Memory {
  static constexpr int kXRowBytes = 2 * kPanelRowBytes;

  int x_rows;  // only rows that exist take room
  int warp_bytes;
  int team_bytes;
  int stage_bytes;
  int ring_bytes;
  int total_bytes;

  Memory(const TileLayout &layout, const Tiling &tiling, int64_t m)
      : x_rows(static_cast<int>(std::min<int64_t>(m, tiling.x_rows))),
        warp_bytes(static_cast<int>(round_up(layout.slab_bytes / kBandStrips * kWarpStrips, 128))),
        team_bytes(x_rows * kXRowBytes + tiling.team_warps * warp_bytes),
        stage_bytes(tiling.teams * team_bytes),
        ring_bytes(tiling.stages * stage_bytes),
        total_bytes(std::max(ring_bytes, tiling.warps() * kWarpStrips * tiling.x_rows /
                                             kPatchXRows * kPatchBytes)) {}
};

// The grid is (blocks along n, cluster, blocks along m), and a block is (32, team_warps, teams).
struct Args {
  Product product;
  Tiling tiling;
  Memory memory;
  int team_shift;
  int rounds;           // the most tiles along k that one team takes
  int64_t round_bytes;  // from one of a warp's slabs to its next

  Args(const Product &operands, const Tiling &chosen)
      : product(operands),
        tiling(chosen),
        memory(product.layout, tiling, product.x.rows),
        team_shift(std::countr_zero(static_cast<unsigned>(tiling.teams))),
        rounds(static_cast<int>(ceil_div(product.layout.tiles, tiling.k_slices()))),
        round_bytes(product.layout.slab_at(0, tiling.k_slices())) {}
};

std::vector<Instantiation<Args>> int4_kernels();
std::vector<Instantiation<Args>> int8_kernels();

}  // namespace qk::cuda::mma
