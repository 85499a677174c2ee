// What the host needs to know of the decode kernel in decode.cuh.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "kernels/kernel.h"
#include "kernels/product.h"

namespace qk::cuda {

inline constexpr int kBatchTileRows = 8;  // rows of x in one mma
inline constexpr int kDecodeMaxWarps = 16;

struct DecodeTiling {
  // These two choose the instantiation.
  int warp_strips = 1;  // strips of W that a warp multiplies by the same registers of x
  int batch_tiles = 1;  // a block takes 8 or 16 rows of x

  int team_warps = 1;  // warps of a team: they take different strips and share their tile of x
  int teams = 1;       // teams of a block: they take different tiles along k
  int cluster = 1;     // blocks of a cluster: likewise
  int stages = 4;
  int trigger = 0;
  int prefetch = 0;
  int late_prefetch = 0;

  [[nodiscard]] QK_HOST_DEVICE int block_strips() const { return team_warps * warp_strips; }
  [[nodiscard]] QK_HOST_DEVICE int warps() const { return team_warps * teams; }
  [[nodiscard]] QK_HOST_DEVICE int k_slices() const { return teams * cluster; }
  [[nodiscard]] QK_HOST_DEVICE int batch_rows() const { return batch_tiles * kBatchTileRows; }
};

// A block's shared memory. It is a ring of stages, each of which holds for every team:
//   x[x_rows][kXPitch] | for each of the team's strips: codes, record
// At the end the teams' sums take its place, as float[team][x_rows][sums_pitch].
struct DecodeMemory {
  // The padding spreads the rows of an ldmatrix, and of a warp's sums, over all banks.
  static constexpr int kXPitch = kTileColumns * 2 + 16;

  int x_rows = 0;
  int strip_bytes = 0;
  int team_bytes = 0;
  int stage_bytes = 0;
  int sums_pitch = 0;
  int total_bytes = 0;

  DecodeMemory() = default;
  DecodeMemory(const TileLayout &layout, const DecodeTiling &tiling, int64_t m)
      : x_rows(static_cast<int>(std::min<int64_t>(m, tiling.batch_rows()))),
        strip_bytes(tile_bytes(layout.bits) + max_record_bytes(layout.is_fine())),
        team_bytes(x_rows * kXPitch + tiling.block_strips() * strip_bytes),
        stage_bytes(tiling.teams * team_bytes),
        sums_pitch(tiling.block_strips() * kStripRows + 4),
        total_bytes(tiling.stages * stage_bytes) {}
};

// The grid is (blocks along n, cluster, blocks along m), and a block is (32, team_warps, teams).
struct DecodeArgs {
  Product product;
  DecodeTiling tiling;
  DecodeMemory memory;
  int rounds;  // the most tiles along k that one team takes
  // From one of a team's tiles to its next.
  int64_t round_codes_bytes;
  int64_t round_records_bytes;

  DecodeArgs(const Product &operands, const DecodeTiling &chosen)
      : product(operands),
        tiling(chosen),
        memory(product.layout, tiling, product.x.rows),
        rounds(static_cast<int>(ceil_div(product.layout.tiles, tiling.k_slices()))),
        round_codes_bytes(product.layout.codes_at(0, tiling.k_slices())),
        round_records_bytes(int64_t{product.layout.record_tile_stride} * tiling.k_slices()) {}
};

struct DecodeKernel {
  Codec codec;
  DType x_type;
  bool fine;
  int warp_strips;
  int batch_tiles;
  Kernel<DecodeArgs> entry;
};

// Every instantiation for a codec.
template <Codec kCodec>
std::span<const DecodeKernel> decode_kernels();
template <>
std::span<const DecodeKernel> decode_kernels<Codec::kInt4>();
template <>
std::span<const DecodeKernel> decode_kernels<Codec::kInt8>();

}  // namespace qk::cuda
