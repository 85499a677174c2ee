// The transform of lib/core/hadamard.h. A block takes one part of one row:
//
//   x -> times `before`, folded, five levels in registers -> shared memory: the other levels
//     -> times H, on tensor cores -> times `after`, plus bias and addend -> rounded once -> y
//
// Every block reads its whole row. That makes blocks independent, so one row can be spread over
// many of them at no more than the latency of a single kernel, and each finds the same peak.

#include "kernels/hadamard/mix.cuh"
#include "kernels/ptx/grid.cuh"
#include "kernels/ptx/prefetch.cuh"

namespace qk::cuda::transform {
namespace {

__device__ hadamard::Signs all_signs[hadamard::kSignsCount];

// Fetches 1 / parts of a vector that the first row's blocks will need.
__device__ void prefetch_share(const Args &args, const void *vector, DType type) {
  constexpr int kCacheLine = 128;
  const int bytes = (args.split.order << args.split.width_shift) * size_of(type);
  if (vector != nullptr) {
#pragma unroll 1
    for (int at = threadIdx.x * kCacheLine; at < bytes; at += blockDim.x * kCacheLine) {
      prefetch_to_l2(static_cast<const char *>(vector) + blockIdx.x * bytes + at);
    }
  }
}

template <typename Runs, bool kHasBefore>
class Block {
 public:
  __device__ Block(const Args &args, float *memory)
      : args_(args),
        call_(args.call),
        split_(args.split),
        row_(blockIdx.x >> split_.part_shift),
        part_(blockIdx.x & (split_.parts() - 1)),
        fold_(split_, memory),
        signs_(reinterpret_cast<uint32_t *>(memory + split_.order * split_.pitch())),
        warp_peaks_(signs_ + split_.sign_words()) {}

  // What need not wait for the kernel ahead. The vectors would otherwise come from DRAM.
  __device__ void prepare() const {
    if (row_ == 0) {
      prefetch_share(args_, call_.before, DType::kFloat32);
      prefetch_share(args_, call_.after, DType::kFloat32);
      if (call_.bias.data != nullptr) {
        prefetch_share(args_, call_.bias.data, call_.bias.type);
        prefetch_share(args_, call_.bias_factors, DType::kFloat32);
      }
    }
#pragma unroll 1
    for (int word = threadIdx.x; word < split_.sign_words(); word += blockDim.x) {
      signs_[word] = reinterpret_cast<const uint32_t *>(args_.signs)[word];
    }
  }

  __device__ void run() const {
    const float restored = call_.peaks_restored != nullptr ? call_.peaks_restored[row_] : 1;
    read_row();
    fold_.transform_stretches();
    float factor = call_.factor * restored;
    if (kHasBefore && call_.peaks_removed != nullptr) {
      factor /= publish_peak();
    }
    if (split_.order == 1) {
#pragma unroll 1
      for (int at = threadIdx.x * kRun; at < split_.width(); at += blockDim.x * kRun) {
        finish(fold_.read(0, at), factor, 0, at);
      }
    } else {
      mix_and_finish(factor);
    }
  }

 private:
  struct Load {
    typename Runs::Fetched x;
    Run before;
  };

  // A thread's steps go through the stretches that fold into one run, and then on to its next run.
  // Threads beyond the last run repeat it, since shuffles need them.
  struct Step {
    int source_part;
    int piece;
    int at;
    bool exists;

    __device__ Step(const Split &split, int step) : source_part(step & (split.parts() - 1)) {
      const int wanted = threadIdx.x + (step >> split.part_shift) * blockDim.x;
      const int first = min(wanted, split.runs() - 1) * kRun;
      piece = first >> split.padded_shift;
      at = first - (piece << split.padded_shift);
      exists = wanted < split.runs();
    }
  };

  [[nodiscard]] __device__ int column_of(int piece, int part, int at) const {
    return (((piece << split_.part_shift) + part) << split_.width_shift) + at;
  }

  [[nodiscard]] __device__ Load load(const Step &step) const {
    const int column = column_of(step.piece, step.source_part, step.at);
    const int count = split_.width() - step.at;
    Load loaded{Runs::fetch(call_.x, row_, column, count)};
    if constexpr (kHasBefore) {
      loaded.before = Runs::read(as_row(call_.before), 0, column, count);
    }
    return loaded;
  }

  __device__ void read_row() const {
    constexpr int kLoadsAtOnce = std::is_same_v<Runs, LooseRuns>
                                     ? 1
                                     : (kHasBefore ? 4 : 128 / sizeof(typename Runs::Fetched));
    const int steps = args_.rounds << split_.part_shift;
    Run sums{};
    float peak = hadamard::kLeastPeak;
#pragma unroll 1
    for (int first = 0; first < steps; first += kLoadsAtOnce) {
      Load loads[kLoadsAtOnce];
#pragma unroll
      for (int i = 0; i < kLoadsAtOnce; ++i) {
        if (first + i < steps) {
          loads[i] = load(Step(split_, first + i));
        }
      }
#pragma unroll
      for (int i = 0; i < kLoadsAtOnce && first + i < steps; ++i) {
        Run values = Runs::widened(loads[i].x);
        if constexpr (kHasBefore) {
          values.multiply(loads[i].before);
#pragma unroll
          for (const float value : values.at) {
            peak = fmaxf(peak, fabsf(value));
          }
        }
        const Step step(split_, first + i);
        sums.add(values, __popc(step.source_part & part_) % 2 != 0 ? -1 : 1);
        if (step.source_part == split_.parts() - 1) {
          transform_line(sums);
          if (step.exists) {
            fold_.write(step.piece, step.at, sums);
          }
          sums = {};
        }
      }
    }
    if constexpr (kHasBefore) {
      const uint32_t warp_peak = __reduce_max_sync(~0U, bit_cast<uint32_t>(peak));
      if (threadIdx.x % kWarpSize == 0) {
        warp_peaks_[threadIdx.x / kWarpSize] = warp_peak;
      }
    }
  }

  __device__ float publish_peak() const {
    const unsigned warp = min(threadIdx.x % kWarpSize, blockDim.x / kWarpSize - 1);
    const auto peak = bit_cast<float>(__reduce_max_sync(~0U, warp_peaks_[warp]));
    if (part_ == 0 && threadIdx.x == 0) {
      call_.peaks_removed[row_] = peak;
    }
    return peak;
  }

  __device__ void mix_and_finish(float factor) const {
    const int lane = threadIdx.x % kWarpSize;
    const int lines_shift = split_.padded_shift - kLineShift;
#pragma unroll 1
    for (int task = uniform(threadIdx.x / kWarpSize); task < split_.mixes() << lines_shift;
         task += blockDim.x / kWarpSize) {
      const int first_piece = (task >> lines_shift) * kMixedPieces;
      const int line = task & ((1 << lines_shift) - 1);
      const MixedRuns runs = mix(fold_, signs_, split_.order, first_piece, line);
      const int piece = first_piece + lane / 4;
      const int at = line * kLine + lane % 4 * kRun;
      if (piece < split_.order) {
        finish(runs.upper, factor, piece, at);
      }
      if (piece + 8 < split_.order) {
        finish(runs.lower, factor, piece + 8, at);
      }
    }
  }

  __device__ void finish(Run run, float factor, int piece, int at) const {
    const int column = column_of(piece, part_, at);
    const int count = split_.width() - at;
#pragma unroll
    for (float &value : run.at) {
      value *= factor;
    }
    if (call_.after != nullptr) {
      run.multiply(Runs::read(as_row(call_.after), 0, column, count));
    }
    if (call_.bias.data != nullptr) {
      Run bias = Runs::read(call_.bias, 0, column, count);
      if (call_.bias_factors != nullptr) {
        bias.multiply(Runs::read(as_row(call_.bias_factors), 0, column, count));
      }
      run.add(bias);
    }
    if (call_.addend.data != nullptr) {
      run.add(Runs::read(call_.addend, row_, column, count));
    }
    Runs::write(call_.y, row_, column, count, run);
  }

  const Args &args_;
  const hadamard::Transform &call_;
  const Split &split_;
  int64_t row_;
  int part_;
  Fold fold_;
  uint32_t *signs_;
  uint32_t *warp_peaks_;
};

template <typename Runs, bool kHasBefore>
__global__ void __maxnreg__(80) transform_rows(const __grid_constant__ Args args) {
  if (args.precedes_product) {
    allow_next_kernel();  // the product can fetch its first weights meanwhile
  }
  const Block<Runs, kHasBefore> block(args, reinterpret_cast<float *>(dynamic_shared_memory()));
  block.prepare();
  wait_for_previous_kernel();
  allow_next_kernel();
  block.run();
}

template <typename Runs>
Kernel<Args> kernel_for(bool has_before) {
  return has_before ? transform_rows<Runs, true> : transform_rows<Runs, false>;
}

}  // namespace

Kernel<Args> find_kernel(DType x_type, bool has_before) {
  switch (x_type) {
    case DType::kFloat16:
      return kernel_for<AlignedRuns<DType::kFloat16>>(has_before);
    case DType::kBFloat16:
      return kernel_for<AlignedRuns<DType::kBFloat16>>(has_before);
    case DType::kFloat32:
      return kernel_for<AlignedRuns<DType::kFloat32>>(has_before);
    default:
      return kernel_for<LooseRuns>(has_before);
  }
}

const void *signs_symbol() { return &all_signs; }

}  // namespace qk::cuda::transform
