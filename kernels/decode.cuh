// The product for m <= 16. Reading the weights is the whole cost, so each is read exactly once.
//
//   W: global -cp.async-> ring in shared memory -> registers -decode-> mma operand A (16 rows of W)
//   x: global -cp.async-> ring in shared memory -ldmatrix-----------> mma operand B (8 rows of x)
//   y: float32 sums, scaled once a span -> added across teams and the cluster -> rounded -> global
//
// A tile of x at m = 16 is four times the size of a 4-bit tile of W, so it has to serve many strips
// or L2 becomes the limit. That leaves few blocks along n, and k is split to fill the card:
//
//                 tile 0     tile 1     tile 2     tile 3     tile 4 ...
//   strips 0, 1   warp 0     warp 0     warp 0     warp 0     (as tile 0, in the next round)
//   strips 2, 3   warp 1     warp 1     warp 1     warp 1
//                 team 0     team 1     team 0     team 1
//                 \-- block 0 of a cluster --/\-- block 1 --/
//
// The sums meet in shared memory in a fixed order: no workspace, no atomics, the same bits.
#pragma once

#include <vector>

#include "kernels/decode.h"
#include "kernels/epilogue.cuh"
#include "kernels/ptx/copy.cuh"
#include "kernels/ptx/grid.cuh"
#include "kernels/ptx/mma.cuh"
#include "kernels/record.cuh"

namespace qk::cuda {

template <typename CodecType, typename HalfType, bool kFineScales, int kWarpStrips, int kBatch>
struct DecodeConfig {
  using Codec = CodecType;
  using Half = HalfType;
  static constexpr bool kFine = kFineScales;
  static constexpr int kStrips = kWarpStrips;
  static constexpr int kBatchTiles = kBatch;
  static constexpr int kTileBytes = tile_bytes(Codec::kBits);
  static constexpr int kStripBytes = kTileBytes + max_record_bytes(kFine);
};

// A thread's part in the work.
struct DecodePlace {
  int lane = static_cast<int>(threadIdx.x);
  int warp = static_cast<int>(threadIdx.y);  // in its team
  int team = static_cast<int>(threadIdx.z);
  int first_tile;
  int tile_stride;
  int64_t first_x_row;
  int x_rows;
  // Byte offsets within a stage.
  int x_at;
  int strips_at;

  __device__ explicit DecodePlace(const DecodeArgs &args)
      : first_tile(static_cast<int>(blockIdx.y) * args.tiling.teams + team),
        tile_stride(args.tiling.cluster * args.tiling.teams),
        first_x_row(int64_t{blockIdx.z} * args.tiling.batch_rows()),
        x_rows(min(static_cast<int>(args.product.x.rows - first_x_row), args.memory.x_rows)),
        x_at(team * args.memory.team_bytes),
        strips_at(x_at + args.memory.x_rows * DecodeMemory::kXPitch +
                  warp * args.tiling.warp_strips * args.memory.strip_bytes) {}
};

// Copies a warp's tiles of W, one round after another.
template <typename Config>
class WeightFeed {
 public:
  __device__ WeightFeed(const DecodeArgs &args, const DecodePlace &place)
      : args_(args), place_(place), tile_(place.first_tile) {
    const TileLayout &layout = args.product.layout;
    const int first_strip = (blockIdx.x * args.tiling.team_warps + place.warp) * Config::kStrips;
    const uint8_t *lane_payload = args.product.payload + place.lane * kLaneBytes;
    for (int i = 0; i < Config::kStrips; ++i) {
      // Past the edge, repeat the last strip: its sums are never written, and the loop has no case.
      const int strip = min(first_strip + i, layout.strips - 1);
      codes_[i] = lane_payload + (int64_t{strip} * layout.tiles + tile_) * Config::kTileBytes;
      records_[i] = lane_payload + layout.record_at(strip, tile_);
    }
  }

  __device__ void copy_next(uint8_t *stage) {
    const TileLayout &layout = args_.product.layout;
    const int lane_at = place_.lane * kLaneBytes;
    if (tile_ < layout.tiles) {
#pragma unroll
      for (int i = 0; i < Config::kStrips; ++i) {
        uint8_t *to = stage + place_.strips_at + i * Config::kStripBytes + lane_at;
#pragma unroll
        for (int at = 0; at < Config::kTileBytes; at += kChunkBytes) {
          copy16_async(to + at, codes_[i] + at);
        }
#pragma unroll
        for (int at = 0; at < max_record_bytes(Config::kFine); at += kChunkBytes) {
          if (at + lane_at < layout.record_bytes) {
            copy16_async(to + Config::kTileBytes + at, records_[i] + at);
          }
        }
        codes_[i] += args_.round_codes_bytes;
        records_[i] += args_.round_records_bytes;
      }
    }
    tile_ += place_.tile_stride;
  }

  // Lane l asks L2 for the tiles that lie l rounds ahead.
  __device__ void prefetch(int first, int last) const {
    const int ahead = place_.lane * place_.tile_stride;
    if (place_.lane >= first && place_.lane < last && tile_ + ahead < args_.product.layout.tiles) {
      for (int i = 0; i < Config::kStrips; ++i) {
        prefetch_to_l2(codes_[i] - place_.lane * kLaneBytes + ahead * Config::kTileBytes,
                       Config::kTileBytes);
      }
    }
  }

 private:
  const DecodeArgs &args_;
  const DecodePlace &place_;
  int tile_;
  const uint8_t *codes_[Config::kStrips];
  const uint8_t *records_[Config::kStrips];
};

// Copies a team's tiles of x, one round after another. Half a warp takes a row.
class InputFeed {
 public:
  __device__ InputFeed(const DecodeArgs &args, const DecodePlace &place)
      : row_step_(2 * args.tiling.team_warps), round_bytes_(place.tile_stride * kTileColumns * 2) {
    const Matrix &x = args.product.x;
    const int row = 2 * place.warp + place.lane / 16;
    const int byte_in_tile = place.lane % 16 * kLaneBytes;
    const int byte = place.first_tile * kTileColumns * 2 + byte_in_tile;
    rows_left_ = place.x_rows - row;
    bytes_left_ = static_cast<int>(x.columns) * 2 - byte;
    to_ = place.x_at + row * DecodeMemory::kXPitch + byte_in_tile;
    from_ =
        static_cast<const uint8_t *>(x.data) + (place.first_x_row + row) * x.row_stride * 2 + byte;
    from_step_ = row_step_ * x.row_stride * 2;
  }

  __device__ void copy_next(uint8_t *stage) {
    // Columns past the edge become zeros, which cancel whatever the padded codes decode to.
    const int bytes = min(max(bytes_left_, 0), kLaneBytes);
    uint8_t *to = stage + to_;
    const uint8_t *from = from_;
#pragma unroll 1
    for (int left = rows_left_; left > 0; left -= row_step_) {
      copy16_async_padded(to, from, bytes);
      to += row_step_ * DecodeMemory::kXPitch;
      from += from_step_;
    }
    from_ += round_bytes_;
    bytes_left_ -= round_bytes_;
  }

 private:
  int row_step_;
  int round_bytes_;
  int rows_left_;
  int bytes_left_;
  int to_;
  const uint8_t *from_;
  int64_t from_step_;
};

// A warp's strips times the block's rows of x, over the tiles that it has seen.
template <typename Config>
class WarpSums {
  using Codec = typename Config::Codec;
  using Half = typename Config::Half;
  static constexpr int kStrips = Config::kStrips;
  static constexpr int kBatchTiles = Config::kBatchTiles;
  using Sums = float[kBatchTiles][4];

 public:
  __device__ WarpSums(const DecodeArgs &args, const DecodePlace &place)
      : args_(args), place_(place) {
    for (int batch = 0; batch < kBatchTiles; ++batch) {
      // Rows past m repeat the last one, so that only real rows take shared memory.
      const int row = min(batch * kBatchTileRows + place.lane % 8, place.x_rows - 1);
      x_at_[batch] = place.x_at + row * DecodeMemory::kXPitch + place.lane / 8 * kLaneBytes;
    }
  }

  // total += scale * sum of (code - zero) * x, for each span. The integers are exact in 16 bits and
  // the scale meets only float32 sums, so no weight is ever rounded.
  __device__ void add_tile(const uint8_t *stage) {
    LaneCodes<Codec> codes[kStrips];
    Decoder<Codec, Half> decoders[kStrips];
    float2 scales[kStrips];
    Sums sums[kStrips] = {};
    Pair x[kBatchTiles][4];
#pragma unroll
    for (int i = 0; i < kStrips; ++i) {
      codes[i].load(strip(stage, i), place_.lane);
    }
#pragma unroll
    for (int step = 0; step < kTileSteps; ++step) {
      if (step % 2 == 0) {
        load_x(x, stage, step);
      }
      if (starts_span(step)) {
#pragma unroll
        for (int i = 0; i < kStrips; ++i) {
          decoders[i] = record(stage, i).template decoder<Codec, Half>(span_of(step));
          scales[i] = record(stage, i).scales(span_of(step));
        }
      }
#pragma unroll
      for (int i = 0; i < kStrips; ++i) {
        multiply(sums[i], decoders[i].decode(codes[i], step), x, step);
      }
      if (starts_span(step + 1)) {
#pragma unroll
        for (int i = 0; i < kStrips; ++i) {
          add_scaled(totals_[i], scales[i], sums[i]);
          clear(sums[i]);
        }
      }
    }
  }

  // total += offset * sum of x, for each span. A product with ones gives those sums in place.
  __device__ void add_offsets(const uint8_t *stage) {
    constexpr Pair kOnes = both(kIsFloat16<Half> ? 0x3c00 : 0x3f80);
    Sums sums = {};
    Pair x[kBatchTiles][4];
#pragma unroll
    for (int step = 0; step < kTileSteps; ++step) {
      if (step % 2 == 0) {
        load_x(x, stage, step);
      }
      multiply(sums, {kOnes, kOnes, kOnes, kOnes}, x, step);
      if (starts_span(step + 1)) {
#pragma unroll
        for (int i = 0; i < kStrips; ++i) {
          add_scaled(totals_[i], record(stage, i).offsets(span_of(step)), sums);
        }
        clear(sums);
      }
    }
  }

  // Transposes on the way, so that neighbours in shared memory are neighbours in y.
  __device__ void publish(float *block_sums) const {
    const int pitch = args_.memory.sums_pitch;
    float *mine = block_sums + place_.team * args_.memory.x_rows * pitch +
                  place_.warp * kStrips * kStripRows + place_.lane / 4;
#pragma unroll
    for (int batch = 0; batch < kBatchTiles; ++batch) {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int x_row = batch * kBatchTileRows + 2 * (place_.lane % 4) + j % 2;
#pragma unroll
        for (int i = 0; i < kStrips; ++i) {
          if (x_row < place_.x_rows) {
            mine[x_row * pitch + i * kStripRows + 8 * (j / 2)] = totals_[i][batch][j];
          }
        }
      }
    }
  }

 private:
  [[nodiscard]] __device__ int span_of(int step) const {
    return Config::kFine ? step >> args_.product.layout.span_shift : 0;
  }
  [[nodiscard]] __device__ bool starts_span(int step) const {
    return step % kTileSteps == 0 || span_of(step) != span_of(step - 1);
  }
  [[nodiscard]] __device__ const uint8_t *strip(const uint8_t *stage, int i) const {
    return stage + place_.strips_at + i * Config::kStripBytes;
  }
  [[nodiscard]] __device__ LaneRecord record(const uint8_t *stage, int i) const {
    return {args_.product.layout, strip(stage, i) + Config::kTileBytes, place_.lane};
  }

  // For an even step and the one after it.
  __device__ void load_x(Pair (&x)[kBatchTiles][4], const uint8_t *stage, int step) const {
    for (int batch = 0; batch < kBatchTiles; ++batch) {
      load_matrices(x[batch], stage + x_at_[batch] + step * kStepColumns * 2);
    }
  }

  static __device__ void multiply(Sums &sums, const Fragment &weights,
                                  const Pair (&x)[kBatchTiles][4], int step) {
    for (int batch = 0; batch < kBatchTiles; ++batch) {
      multiply_add<Half>(sums[batch], weights, x[batch][step % 2 * 2], x[batch][step % 2 * 2 + 1]);
    }
  }

  static __device__ void add_scaled(Sums &totals, float2 factors, const Sums &sums) {
    for (int batch = 0; batch < kBatchTiles; ++batch) {
      for (int j = 0; j < 4; ++j) {
        totals[batch][j] = fmaf(j < 2 ? factors.x : factors.y, sums[batch][j], totals[batch][j]);
      }
    }
  }

  static __device__ void clear(Sums &sums) {
    for (int batch = 0; batch < kBatchTiles; ++batch) {
      for (float &sum : sums[batch]) {
        sum = 0;
      }
    }
  }

  const DecodeArgs &args_;
  const DecodePlace &place_;
  int x_at_[kBatchTiles];
  Sums totals_[kStrips] = {};
};

// Adds up what every team of the cluster has published. The cluster's threads share the outputs.
__device__ __forceinline__ void finish_outputs(const DecodeArgs &args, const DecodePlace &place,
                                               const float *block_sums) {
  const DecodeTiling &tiling = args.tiling;
  const unsigned row_quads = tiling.block_strips() * kStripRows / 4;
  const unsigned team_floats = args.memory.x_rows * args.memory.sums_pitch;
  const unsigned warp = (place.team * tiling.team_warps + place.warp) * tiling.cluster + blockIdx.y;
  for (unsigned quad = warp * kWarpSize + place.lane; quad < place.x_rows * row_quads;
       quad += tiling.warps() * tiling.cluster * kWarpSize) {
    const unsigned x_row = quad / row_quads;
    const unsigned column = 4 * (quad % row_quads);
    const float *first = block_sums + x_row * args.memory.sums_pitch + column;
    float4 total = {};
    if (tiling.cluster == 1) {
#pragma unroll 4
      for (int team = 0; team < tiling.teams; ++team) {
        total += *reinterpret_cast<const float4 *>(first + team * team_floats);
      }
    } else {
      for (int team = 0; team < tiling.teams; ++team) {
        float4 parts[8];
#pragma unroll
        for (int rank = 0; rank < 8; ++rank) {
          parts[rank] =
              rank < tiling.cluster
                  ? *reinterpret_cast<const float4 *>(in_block(first + team * team_floats, rank))
                  : float4{};
        }
#pragma unroll
        for (const float4 &part : parts) {
          total += part;
        }
      }
    }
    const int64_t y_column = blockIdx.x * 4 * row_quads + column;
    if (y_column < args.product.y.columns) {
      write_outputs(args.product, place.first_x_row + x_row, y_column, total);
    }
  }
}

template <typename Config>
__global__ void __launch_bounds__(kDecodeMaxWarps *kWarpSize)
    decode(const __grid_constant__ DecodeArgs args) {
  uint8_t *ring = dynamic_shared_memory();
  const DecodePlace place(args);
  const TileLayout &layout = args.product.layout;
  const int stage_bytes = args.memory.stage_bytes;
  const int stages = args.tiling.stages;
  WeightFeed<Config> weights(args, place);
  InputFeed inputs(args, place);
  WarpSums<Config> sums(args, place);

  if (args.tiling.trigger < 0) {
    allow_next_kernel();
  }
  // The first weights travel while the kernel ahead is still finishing.
  if (!args.product.early_reads) {
    wait_for_previous_kernel();
  }
#pragma unroll 1
  for (int stage = 0; stage < stages - 1; ++stage) {
    weights.copy_next(ring + stage * stage_bytes);
  }
  weights.prefetch(0, args.tiling.prefetch);
  wait_for_previous_kernel();
#pragma unroll 1
  for (int stage = 0; stage < stages - 1; ++stage) {
    inputs.copy_next(ring + stage * stage_bytes);
    commit_copies();
  }
  weights.prefetch(args.tiling.prefetch, args.tiling.prefetch + args.tiling.late_prefetch);
  const int trigger_round = args.rounds - args.tiling.trigger;
  if (trigger_round < 0) {
    allow_next_kernel();
  }

  int full_at = 0;
  int free_at = (stages - 1) * stage_bytes;
  for (int round = 0, tile = place.first_tile; round < args.rounds;
       ++round, tile += place.tile_stride) {
    if (round == trigger_round) {
      allow_next_kernel();
    }
    if (stages == 3) {
      wait_for_copies<1>();
    } else if (stages == 4) {
      wait_for_copies<2>();
    } else if (stages == 6) {
      wait_for_copies<4>();
    } else {
      wait_for_copies<0>();
    }
    // Shows this round's copies to the whole team, and frees the stage of the round before.
    if (args.tiling.team_warps == 1) {
      __syncwarp();
    } else {
      __syncthreads();
    }
    if (round + stages - 1 < args.rounds) {
      weights.copy_next(ring + free_at);
      inputs.copy_next(ring + free_at);
    }
    commit_copies();
    if (tile < layout.tiles) {
      sums.add_tile(ring + full_at);
      if (layout.has_offsets()) {
        sums.add_offsets(ring + full_at);
      }
    }
    free_at = full_at;
    full_at = full_at + stage_bytes == args.memory.total_bytes ? 0 : full_at + stage_bytes;
  }
  allow_next_kernel();

  wait_for_copies<0>();
  __syncthreads();
  auto *block_sums = reinterpret_cast<float *>(ring);
  sums.publish(block_sums);
  if (args.tiling.cluster == 1) {
    __syncthreads();
  } else {
    cluster_sync();
  }
  finish_outputs(args, place, block_sums);
  if (args.tiling.cluster > 1) {
    cluster_rendezvous();
  }
}

template <typename Codec, typename Half, bool kFine, int kStrips, int kBatchTiles>
DecodeKernel decode_kernel() {
  return {Codec::kCodec, kTypeOf<Half>,
          kFine,         kStrips,
          kBatchTiles,   decode<DecodeConfig<Codec, Half, kFine, kStrips, kBatchTiles>>};
}

template <typename Codec>
std::span<const DecodeKernel> instantiate_decode() {
  static const auto kernels = [] {
    std::vector<DecodeKernel> all;
    const auto add = [&all]<typename Half, bool kFine>() {
      all.push_back(decode_kernel<Codec, Half, kFine, 1, 1>());
      all.push_back(decode_kernel<Codec, Half, kFine, 1, 2>());
      all.push_back(decode_kernel<Codec, Half, kFine, 2, 1>());
      all.push_back(decode_kernel<Codec, Half, kFine, 2, 2>());
    };
    add.template operator()<__half, false>();
    add.template operator()<__half, true>();
    add.template operator()<__nv_bfloat16, false>();
    add.template operator()<__nv_bfloat16, true>();
    return all;
  }();
  return kernels;
}

}  // namespace qk::cuda
