#include "lib/cuda/dequantize.h"

#include "kernels/dequantize.h"
#include "lib/cuda/runtime.h"

namespace qk::cuda {

void enqueue_dequantize(const PackedWeights &weights, const Matrix &out, cudaStream_t stream,
                        int64_t first_row, bool with_gains) {
  const TileLayout layout(weights.format);
  const int64_t tiles = ceil_div(out.rows, kStripRows) * layout.tiles;
  launch_kernel(dequantize_kernel(layout.bits),
                launch_for_items(tiles * kDequantizeThreads, kDequantizeThreads), stream,
                {.layout = layout,
                 .payload = static_cast<const uint8_t *>(weights.payload),
                 .stored_k = static_cast<int32_t>(weights.format.stored_k),
                 .column_map = weights.column_map,
                 .first_strip = static_cast<int32_t>(first_row / kStripRows),
                 .out = out,
                 .with_gains = with_gains});
}

}  // namespace qk::cuda
