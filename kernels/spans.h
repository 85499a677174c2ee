// The scales, zero points, offsets and gains of the tile layout, one at a time, on any processor.
#pragma once

#include <cstdint>

#include "kernels/tile_layout.h"

namespace qk::cuda {

struct SpanValues {
  int zero;
  float scale;
  float offset;
};

QK_HOST_DEVICE SpanValues read_span(const TileLayout &layout, const uint8_t *record, int index) {
  return {layout.has_zeros ? record[layout.zeros_in_record + index] : middle_code(layout.bits),
          load_float(record, layout.scale_type, index),
          layout.has_offsets()
              ? load_float(record + layout.offsets_in_record, layout.offset_type, index)
              : 0.0F};
}

// The power of two that brings weights up to this size just below 2^15, so that float16 holds both
// them and far smaller ones. Both it and its reciprocal are normal.
QK_HOST_DEVICE float gain_for(double largest) {
  const int power = largest == 0 ? 0 : 14 - ilogb(largest);
  return ldexpf(1.0F, power < -126 ? -126 : (power > 126 ? 126 : power));
}

// No weight is larger than this times its scale, but for offsets.
QK_HOST_DEVICE double reach_of(const TileLayout &layout) {
  if (is_codebook(layout.codec)) {
    return has_residual(layout.codec) ? 4 + 4 / double{layout.residual_scale} : 4;
  }
  return 1 << layout.bits;
}

QK_HOST_DEVICE float row_gain(const TileLayout &layout, const uint8_t *payload, uint32_t row) {
  if (layout.per_channel()) {
    const uint8_t *record = payload + layout.record_at(row / kStripRows, 0);
    const float scale = read_span(layout, record, layout.index_in_record(row, 0)).scale;
    return gain_for(fabs(double{scale}) * reach_of(layout));
  }
  return reinterpret_cast<const float *>(payload + layout.table_at)[row];
}

}  // namespace qk::cuda
