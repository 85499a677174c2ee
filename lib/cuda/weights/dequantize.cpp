#include "lib/cuda/weights/dequantize.h"

#include <algorithm>

#include "lib/cuda/kernel_table.h"
#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {

void enqueue_dequantize(const PackedWeights &weights, const Matrix &out, cudaStream_t stream,
                        int64_t first_row, bool with_gains) {
  const TileLayout layout(weights.format);
  constexpr int64_t kMaxGridRows = 65535;
  constexpr int kBlockStrips = 4;  // so that a block's setting up serves several
  const Launch launch{
      .grid = dim3(layout.tiles,
                   std::min(ceil_div(out.rows, int64_t{kBlockStrips} * kStripRows), kMaxGridRows)),
      .block = dim3(kRunThreads),
      .cluster = {}};
  const FormatKernels &kernels = kernels_of(weights.format.id);
  launch_kernel(is_float(out.type) ? kernels.dequantize : kernels.unpack, launch, stream,
                {.layout = layout,
                 .payload = static_cast<const uint8_t *>(weights.payload),
                 .stored_k = static_cast<int32_t>(weights.format.stored_k),
                 .column_map = weights.column_map,
                 .first_strip = static_cast<int32_t>(first_row / kStripRows),
                 .out = out,
                 .with_gains = with_gains});
}

}  // namespace qk::cuda
