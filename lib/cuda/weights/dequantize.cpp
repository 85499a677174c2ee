#include "lib/cuda/weights/dequantize.h"

#include <algorithm>

#include "lib/cuda/kernel_table.h"
#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {
namespace {

DequantizeArgs args_for(const PackedWeights &weights, const Matrix &out) {
  return {.layout = TileLayout(weights.format),
          .payload = static_cast<const uint8_t *>(weights.payload),
          .stored_k = static_cast<int32_t>(weights.format.stored_k),
          .column_map = weights.column_map,
          .out = out,
          .gated_n = weights.format.is_gated ? static_cast<int32_t>(weights.format.n) : 0};
}

Launch launch_for(const DequantizeArgs &args, int64_t cta_rows) {
  constexpr int64_t kMaxGridRows = 65535;
  return {
      .grid = dim3(args.layout.tiles, std::min(ceil_div(args.out.rows, cta_rows), kMaxGridRows)),
      .block = dim3(kRunThreads),
      .cluster = {}};
}

void enqueue(FormatId format, const DequantizeArgs &args, cudaStream_t stream) {
  constexpr int64_t kCtaStrips = 4;  // so that a CTA's set-up serves several
  const FormatKernels &kernels = kernels_of(format);
  launch_kernel(is_float(args.out.type) ? kernels.dequantize : kernels.unpack,
                launch_for(args, kCtaStrips * kStripRows), stream, args);
}

}  // namespace

void enqueue_dequantize(const PackedWeights &weights, const Matrix &out, cudaStream_t stream) {
  enqueue(weights.format.id, args_for(weights, out), stream);
}

void enqueue_dequantize(const PackedWeights &weights, const Matrix &out, cudaStream_t stream,
                        int64_t first_row, bool with_gains) {
  DequantizeArgs args = args_for(weights, out);
  args.first_strip = static_cast<int32_t>(first_row / kStripRows);
  args.with_gains = with_gains;
  args.gated_n = 0;
  enqueue(weights.format.id, args, stream);
}

void enqueue_gather(const PackedWeights &weights, const GatherCall &call, cudaStream_t stream) {
  const GatherArgs args{args_for(weights, call.y), weights.format.n, call.indices.data,
                        call.indices.type, call.fault};
  launch_kernel(kernels_of(weights.format.id).gather, launch_for(args.rows, kGatheredRows), stream,
                args);
}

}  // namespace qk::cuda
