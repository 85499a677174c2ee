// The transposed product, y = x * W, from the same packed copy. The sum runs down the bands.
//
//   W: global -cp.async-> ring -> registers -decode, scale, transpose-> operand A (16 columns of W)
//   x: Panels -cp.async-> ring -----------------------------------------> operand B
//   y: accumulators -> y, or the workspace if the bands are split or there is more to add
//
// A warp takes a quarter of one tile's columns, in every strip. Scales vary along the sum, so they
// multiply the weights, and one gain serves all rows.
#pragma once

#include "kernels/formats/scaled_decoder.cuh"
#include "kernels/gemm/config.cuh"
#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/transposed/accumulators.cuh"
#include "kernels/gemm/transposed/feed.cuh"
#include "kernels/ptx/grid.cuh"
#include "kernels/ptx/tma.cuh"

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

// A warp's quarter of each strip in a stage, as operands with a row for each column of W.
template <typename Config, bool kEveryStep>
class QuarterDecoder {
 public:
  __device__ QuarterDecoder(const Args &args, float gain)
      : args_(args),
        gain_(gain),
        places_(args.layout, lane_ / 4),
        decoder_(args.layout),
        slab_at_(args.memory.slabs_at + static_cast<int>(threadIdx.z) * args.memory.slab_bytes),
        record_at_(kept(slab_at_ + kBandStrips * Config::kTileBytes +
                        lane_ % kBandStrips * args.layout.record_bytes)) {}

  // Each lane of a quad prepares the scales of one strip.
  __device__ void start_band(const uint8_t *stage, int band) {
    const int row = band * kBandRows + lane_ % kBandStrips * kStripRows + lane_ / 4 * 2;
    decoder_.set_rows({gain_, gain_},
                      row_factors<typename Config::Format>(args_.layout, args_.payload, row));
    decoder_.prepare_quarter({places_, stage + record_at_}, quarter_);
  }

  __device__ void decode(Fragment (&steps)[kQuarterSteps], const uint8_t *stage, int strip) {
    const WordPairs<Config::kBits> codes{{stage + slab_at_ + strip * Config::kTileBytes, lane_}};
#pragma unroll
    for (int i = 0; i < kQuarterSteps; ++i) {
      const Fragment rows = decoder_.decode_prepared(codes, quarter_ * kQuarterSteps + i, strip);
      steps[i] = {transpose_matrix(rows.pairs[0]), transpose_matrix(rows.pairs[2]),
                  transpose_matrix(rows.pairs[1]), transpose_matrix(rows.pairs[3])};
    }
  }

 private:
  int lane_ = static_cast<int>(threadIdx.x);
  int quarter_ = static_cast<int>(threadIdx.y % kQuarters);
  const Args &args_;
  float gain_;
  LanePlaces places_;
  ScaledDecoder<Config, kEveryStep> decoder_;
  int slab_at_;
  uint32_t record_at_;
};

template <typename Config, typename Accumulators>
__global__ void __maxnreg__(max_registers(Config::kXRows))
    multiply(const __grid_constant__ Args args) {
  // The stage before the current one may still be in use by wgmma.
  constexpr int kAhead = kStages - 2;
  uint8_t *ring = Config::shared_memory();
  const auto stage = [&](int band) {
    return ring + static_cast<unsigned>(band) % kStages * args.memory.stage_bytes;
  };
  const auto begin = static_cast<int>(args.layout.bands * blockIdx.y / gridDim.y);
  const auto end = static_cast<int>(args.layout.bands * (blockIdx.y + 1) / gridDim.y);
  Feed<Config> feed(args, begin);

  if (!args.early_reads) {
    wait_for_previous_kernel();
  }
  for (int band = begin; band < min(begin + kAhead, end); ++band) {
    feed.copy_next_weights(stage(band));
  }
  const float gain = gain_for<typename Config::Half>(
      *reinterpret_cast<const float *>(args.payload + args.layout.common_gain_at()));
  Config::load_tables(feed.thread, feed.threads);
  wait_for_previous_kernel();
  for (int band = begin; band < begin + kAhead; ++band) {
    if (band < end) {
      feed.copy_next_x(stage(band));
    }
    commit_copies();
  }
  allow_next_kernel();

  Accumulators accumulators;
  with_span_length<Config>(args.layout, [&](auto every_step) {
    QuarterDecoder<Config, decltype(every_step)::value> decoder(args, gain);
    int band = begin;
#pragma unroll 1
    do {
      wait_for_copies<kAhead - 1>();
      if constexpr (uses_wgmma(Config::kXRows)) {
        fence_async_proxy();
      }
      __syncthreads();
      if (band + kAhead < end) {
        feed.copy_next_weights(stage(band + kAhead));
        feed.copy_next_x(stage(band + kAhead));
      }
      commit_copies();
      decoder.start_band(stage(band), band);
#pragma unroll
      for (int first = 0; first < kBandStrips; first += kBurstStrips) {
        Burst burst;
#pragma unroll
        for (int strip = 0; strip < kBurstStrips; ++strip) {
          decoder.decode(burst[strip], stage(band), first + strip);
        }
        accumulators.add(burst, stage(band), first);
      }
    } while (++band < end);
    accumulators.finish();
  });

  const int64_t first_row = int64_t{blockIdx.z} * args.x.rows;
  const auto write = [&]<typename Element>(Element) {
    write_transposed<Element, Config::kPatches>(
        args.out,
        static_cast<int>(((blockIdx.x * blockDim.z + threadIdx.z) * kQuarters + threadIdx.y) *
                         kQuarterSteps * kStepColumns),
        blockIdx.y * args.out.rows + first_row,
        min(static_cast<int>(args.out.rows - first_row), args.x.rows),
        static_cast<int>(threadIdx.x),
        [&, factor = 1 / gain](int step, int i) { return accumulators.at(step, i) * factor; });
  };
  args.out.type == DType::kFloat32 ? write(float{}) : write(typename Config::Half{});
}

}  // namespace qk::cuda::transposed
