// The transposed product, y = x * W, from the same packed copy. The sum runs down the bands.
//
//   W: global -> ring -> registers -decode, scale, transpose-> operand A (16 columns of W)
//   x: global -> ring -----------------------------------------> operand B
//   y: accumulators -> y, or the workspace if the bands are split or there is more to add
//
// A warp takes one or two steps of a tile's columns, in every strip. Scales vary along the sum, so
// they multiply the weights, and one gain serves all rows.
#pragma once

#include "kernels/formats/scaled_decoder.cuh"
#include "kernels/gemm/config.cuh"
#include "kernels/gemm/transposed/accumulators.cuh"
#include "kernels/gemm/transposed/feeds.cuh"
#include "kernels/gemm/transposed/output.cuh"
#include "kernels/ptx/grid.cuh"

namespace qk::cuda::transposed {

// Reads words two at a time. Lanes' words collide in the banks, so one costs as much as two.
template <int kBits>
struct WordPairs {
  LaneWords<kBits> words;

  __device__ uint32_t operator[](int word) const {
    const uint2 pair = *reinterpret_cast<const uint2 *>(&words[word & ~1]);
    return word % 2 == 0 ? pair.x : pair.y;
  }
};

// A warp's steps of each strip in a stage, as operands with a row for each column of W.
//
// movmatrix gives a lane the values of two neighbouring quads, and the instructions want it to have
// rows 2i, 2i + 1, 2i + 8 and 2i + 9. So the quads take the pairs of rows 0, 4, 1, 5, 2, 6, 3, 7.
template <typename Config, bool kEveryStep>
class StepDecoder {
  static constexpr int kSteps = kWarpSteps<Config>;

 public:
  __device__ StepDecoder(const Args &args, float gain)
      : args_(args),
        gain_(gain),
        places_(args.layout, lane_ / 4),
        decoder_(args.layout),
        slab_at_(own_slab_at<Config>(args)),
        record_at_(kept(slab_at_ + kBandStrips * Config::kTileBytes +
                        lane_ % kBandStrips * args.layout.record_bytes)) {}

  // A band ahead of their use, since they come from global memory.
  __device__ void load_factors(int band) {
    const int row = band * kBandRows + lane_ % kBandStrips * kStripRows + lane_ / 4 * 2;
    factors_ = row_factors<typename Config::Format>(args_.layout, args_.payload, row);
  }

  // Each lane of a quad prepares the scales of one strip.
  __device__ void start_band(const uint8_t *stage) {
    decoder_.set_rows({gain_, gain_}, factors_);
    decoder_.prepare({places_, stage + record_at_, own_tile<Config>()}, step_);
  }

  __device__ void decode(Burst<Config> &burst, const uint8_t *stage, int first_strip) {
#pragma unroll
    for (int strip = 0; strip < kBurstStrips; ++strip) {
      decode_strip(burst[strip], stage, first_strip + strip);
    }
  }

 private:
  __device__ void decode_strip(Fragment (&steps)[kSteps], const uint8_t *stage, int strip) {
    const WordPairs<Config::kBits> codes{{stage + slab_at_ + strip * Config::kTileBytes, lane_}};
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      const Fragment rows = decoder_.decode_prepared(codes, step_ + i, i, strip);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Pair even = transposed(rows.pairs[2 * half]);
        const Pair odd = transposed(rows.pairs[2 * half + 1]);
        steps[i].pairs[half] = __byte_perm(even, odd, 0x5410);
        steps[i].pairs[half + 2] = __byte_perm(even, odd, 0x7632);
      }
      if constexpr (uses_wgmma(Config::kXRows)) {
        pin_registers(steps[i].pairs);
      }
    }
  }

  // A codebook's lookups are tied to the lane, so its values change places after they are decoded.
  static constexpr bool kKeepsLane = !Config::Format::kTraits.is_scalar();

  static __device__ int reordered_lane() {
    return static_cast<int>(threadIdx.x / 8 * 4 + threadIdx.x / 4 % 2 * 16 + threadIdx.x % 4);
  }

  static __device__ Pair transposed(Pair pair) {
    return transpose_matrix(kKeepsLane ? __shfl_sync(~0U, pair, reordered_lane()) : pair);
  }

  int lane_ = kKeepsLane ? static_cast<int>(threadIdx.x) : reordered_lane();
  int step_ = own_step<Config>();
  const Args &args_;
  float gain_;
  LanePlaces places_;
  ScaledDecoder<Config, kEveryStep, kSteps == 1> decoder_;
  uint32_t slab_at_;
  uint32_t record_at_;
  float2 factors_ = {};
};

template <typename Config, typename Accumulators>
__global__ void __maxnreg__(max_registers(Config::kXRows))
    multiply(const __grid_constant__ Args args) {
  constexpr int kAhead = kStages - 1;
  static_assert(kBandStrips == 2 * kBurstStrips);
  uint8_t *ring = Config::shared_memory();
  const auto begin = static_cast<int>(args.layout.bands * blockIdx.y / gridDim.y);
  const auto rounds = static_cast<int>(args.layout.bands * (blockIdx.y + 1) / gridDim.y) - begin;
  std::conditional_t<uses_wgmma(Config::kXRows), TmaFeed<Config>, ThreadFeed<Config>> feed(
      args, ring, begin);

  if (!args.early_reads) {
    wait_for_previous_kernel();
  }
  for (int round = 0; round < min(kAhead, rounds); ++round) {
    feed.copy_weights(round);
  }
  const float gain = gain_for<typename Config::Format, typename Config::Half>(
      *reinterpret_cast<const float *>(args.payload + args.layout.common_gain_at()));
  Config::load_tables(args.layout, cta_thread(), cta_threads());
  wait_for_previous_kernel();
  for (int round = 0; round < kAhead; ++round) {
    if (round < rounds) {
      feed.copy_x(round);
    }
    feed.end_round();
  }
  allow_next_kernel();

  Accumulators accumulators(rows_of_task(args));
  const auto add_bands = [&](auto every_step) {
    StepDecoder<Config, decltype(every_step)::value> decoder(args, gain);
    decoder.load_factors(begin);
    feed.template wait_for_own<kAhead - 1>();
    __syncthreads();
    int round = 0;
#pragma unroll 1
    do {
      const uint8_t *stage = ring + stage_at(args, round);
      feed.wait_for(round);
      decoder.start_band(stage);
      decoder.load_factors(begin + min(round + 1, rounds - 1));
      Burst<Config> first;
      decoder.decode(first, stage, 0);
      accumulators.add(first, stage, 0);
      accumulators.wait_for_burst_before();

      // The barrier frees the stage of the round before. It lies here, and the copies follow the
      // second burst, so that the tensor cores have work during both.
      Burst<Config> second;
      decoder.decode(second, stage, kBurstStrips);
      feed.template wait_for_own<kAhead - 2>();
      __syncthreads();
      accumulators.add(second, stage, kBurstStrips);
      if (round + kAhead < rounds) {
        feed.copy_weights(round + kAhead);
        feed.copy_x(round + kAhead);
      }
      feed.end_round();
      accumulators.wait_for_burst_before();
    } while (++round < rounds);
    accumulators.finish();
  };
  if constexpr (kWarpSteps<Config> == 1) {
    add_bands(std::false_type{});
  } else {
    with_span_length<Config>(args.layout, add_bands);
  }

  const WarpOutput<Config::kPatches, kWarpSteps<Config>> output{
      args.out, own_tile<Config>() * kTileColumns + own_step<Config>() * kStepColumns,
      blockIdx.y * args.out.rows + first_row_of_task(args), rows_of_task(args),
      static_cast<int>(threadIdx.x)};
  output.template write<typename Config::Half>(
      [&, factor = 1 / gain](int step, int i) { return accumulators.at(step, i) * factor; });
}

}  // namespace qk::cuda::transposed
