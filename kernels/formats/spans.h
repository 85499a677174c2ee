// The scales, zero points, offsets and gains of the tile layout, one at a time, on any processor.
#pragma once

#include <cstdint>

#include "kernels/formats/tile_layout.h"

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

QK_HOST_DEVICE float row_gain(const TileLayout &layout, const uint8_t *payload, uint32_t row) {
  return *reinterpret_cast<const float *>(payload + layout.gain_at(row));
}

}  // namespace qk::cuda
