#include "kernels/grid_stride.cuh"
#include "kernels/weights/conversion.h"

namespace qk::cuda {
namespace {

__global__ void find_bad_code(const __grid_constant__ BadCodeArgs args) {
  for_each_index(args.source.rows * args.stored_k, [&](int64_t index) {
    if (!args.traits.is_code(args.source.byte(index / args.stored_k, index % args.stored_k))) {
      atomicMin(args.fault, static_cast<FirstFault>(index));
    }
  });
}

// The payload began as zeros, and other threads write the other fields of a word.
__device__ void store(const PlaneArgs &args, int64_t bit, float value) {
  const TileLayout &layout = args.layout;
  if (layout.is_in_fields(args.plane)) {
    const uint32_t field = static_cast<int>(value) & ((1 << layout.two_level.bits) - 1);
    auto *words = reinterpret_cast<uint32_t *>(args.payload) + bit / 32;
    atomicOr(words, field << bit % 32);
    if (bit % 32 + layout.two_level.bits > 32) {
      atomicOr(words + 1, field >> (32 - bit % 32));
    }
    return;
  }
  // A super-scale goes to both of its tiles, unless they share a record.
  const int tiles =
      layout.shares_records ? 1 : max(layout.scales.columns_of(args.plane) / kTileColumns, 1);
  for (int tile = 0; tile < tiles; ++tile) {
    store_entry(args.payload + bit / 8 + tile * layout.slab_bytes,
                layout.scales.type_of(args.plane), 0, value);
  }
}

__global__ void pack_plane(const __grid_constant__ PlaneArgs args) {
  for_each_index(args.rows * args.entries, [&](int64_t index) {
    const int64_t row = index % args.rows;
    const int64_t entry = index / args.rows;
    const int64_t stored_row = args.first_row + row * args.row_step;
    store(args, args.layout.entry_bit(args.plane, stored_row, entry),
          args.source.entry(row, entry));
  });
}

// The power of two that brings weights up to this size just below 2^15, so that float16 holds both
// them and far smaller ones.
__device__ float gain_for(double largest) {
  return static_cast<float>(
      fmin(fmax(ldexp(1.0, 14 - ilogb(largest)), 1.0 / kLargestGain), double{kLargestGain}));
}

__global__ void write_gains(const __grid_constant__ GainArgs args) {
  const TileLayout &layout = args.layout;
  for_each_index(args.n * kWarpSize, [&](int64_t index) {
    const int64_t row = index / kWarpSize;
    double largest = 0;
    for (int64_t i = index % kWarpSize; i < args.spans; i += kWarpSize) {
      const Span span = read_span(layout.scales, 0, [&](Plane plane) {
        const int64_t entry =
            plane >= kSuperScales ? i * layout.scales.span_columns / kSuperColumns : i;
        return layout.load(plane, args.payload, layout.entry_bit(plane, row, entry));
      });
      largest = fmax(largest, fabs(double{span.scale}) * args.reach + fabs(double{span.offset}));
    }
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
      largest = fmax(largest, __shfl_xor_sync(~0U, largest, distance));
    }
    if (index % kWarpSize == 0) {
      const float gain = largest == 0 ? 1 : gain_for(largest);
      *reinterpret_cast<float *>(args.payload + layout.gain_at(row)) = gain;
      if (largest != 0) {  // positive floats are in the order of their bits
        atomicMin(reinterpret_cast<int *>(args.payload + layout.common_gain_at()),
                  __float_as_int(gain));
      }
    }
  });
}

__global__ void scatter(const __grid_constant__ ScatterArgs args) {
  for_each_index(args.out.rows * args.out.columns,
                 [&](int64_t index) { args.out.copy_from_dense(args.dense, index); });
}

}  // namespace

Kernel<BadCodeArgs> bad_code_kernel() { return find_bad_code; }
Kernel<PlaneArgs> plane_kernel() { return pack_plane; }
Kernel<GainArgs> gain_kernel() { return write_gains; }
Kernel<ScatterArgs> scatter_kernel() { return scatter; }

}  // namespace qk::cuda
