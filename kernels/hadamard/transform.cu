// The transform of lib/core/hadamard.h. A CTA takes one part of one row:
//
//   x -> times `before`, folded, five levels in registers -> shared memory: the other levels
//     -> times H, on tensor cores -> times `after`, plus bias and addend -> rounded once -> y
//
// Every CTA reads its whole row. That makes CTAs independent, so one row can be spread over
// many of them at no more than the latency of a single kernel, and each finds the same peak.

#include "kernels/hadamard/reader.cuh"
#include "kernels/hadamard/writer.cuh"
#include "kernels/ptx/grid.cuh"
#include "kernels/ptx/prefetch.cuh"

namespace qk::cuda::transform {
namespace {

__device__ __align__(16) hadamard::Signs all_signs[hadamard::kSignsCount];

// The first row's CTAs each fetch a share of the vectors, which would otherwise come from DRAM.
__device__ void prefetch_vectors(const Args &args) {
  const auto prefetch = [&](const void *vector, unsigned element_bytes) {
    constexpr unsigned kCacheLine = 128;
    const unsigned bytes =
        vector == nullptr ? 0 : args.split.order * args.split.width * element_bytes;
#pragma unroll 1
    for (unsigned at = threadIdx.x * kCacheLine; at < bytes; at += blockDim.x * kCacheLine) {
      prefetch_to_l2(static_cast<const char *>(vector) + blockIdx.x * bytes + at);
    }
  };
  const hadamard::Transform &call = args.call;
  prefetch(call.before, sizeof(float));
  prefetch(call.after, sizeof(float));
  if (call.bias.data != nullptr) {
    prefetch(call.bias.data, size_of(call.bias.type));
    prefetch(call.bias_factors, sizeof(float));
  }
}

// Floats that are not negative have the order of their bits.
__device__ float warp_peak(float peak) {
  return bit_cast<float>(__reduce_max_sync(~0U, bit_cast<uint32_t>(peak)));
}

template <typename Runs, bool kHasBefore>
__global__ void __maxnreg__(80) transform_rows(const __grid_constant__ Args args) {
  const hadamard::Transform &call = args.call;
  const Split &split = args.split;
  const unsigned row = blockIdx.x >> split.part_shift;
  const unsigned part = blockIdx.x & (split.parts - 1);
  auto *memory = reinterpret_cast<float *>(dynamic_shared_memory());
  const Fold fold(split, memory);
  auto *signs = reinterpret_cast<uint32_t *>(memory + split.order * split.pitch);
  auto *peaks = reinterpret_cast<float *>(signs + split.sign_words);

  if constexpr (kHasBefore) {
    allow_next_kernel();  // the product can fetch its first weights meanwhile
  }
  if (row == 0) {
    prefetch_vectors(args);
  }
#pragma unroll 1
  for (unsigned word = 4 * threadIdx.x; word < split.sign_words; word += 4 * blockDim.x) {
    copy16_async(signs + word, reinterpret_cast<const uint32_t *>(args.signs) + word);
  }
  commit_copies();
  Reader<Runs, kHasBefore> reader(args, fold, row, part);
  wait_for_previous_kernel();
  allow_next_kernel();

  const float restored_peak = call.peaks_restored != nullptr ? call.peaks_restored[row] : 1;
  const float own_peak = reader.read();
  if constexpr (kHasBefore) {
    const float peak = warp_peak(own_peak);
    if (threadIdx.x % kWarpSize == 0) {
      peaks[threadIdx.x / kWarpSize] = peak;
    }
  }
  wait_for_copies<0>();
  fold.transform_stretches();

  float factor = call.factor * restored_peak;
  if (kHasBefore && call.peaks_removed != nullptr) {
    const float peak = warp_peak(peaks[min(threadIdx.x % kWarpSize, blockDim.x / kWarpSize - 1)]);
    factor /= peak;
    if (part == 0 && blockIdx.y == 0 && threadIdx.x == 0) {
      call.peaks_removed[row] = peak;
    }
  }
  const Writer<Runs> writer(args, row, part, factor);
  if (split.order == 1) {
    writer.copy(fold);
  } else if (args.pairs_tiles) {
    writer.template mix_pieces<2>(fold, signs);
  } else {
    writer.template mix_pieces<1>(fold, signs);
  }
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
