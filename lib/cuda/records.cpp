#include "lib/cuda/records.h"

#include "kernels/tile_layout.h"

namespace qk::cuda {
namespace {

// Calls visit(offset of the record, index within it) for each row and span, in row-major order.
template <typename Visit>
void for_each_value(const WeightFormat &format, const TileLayout &layout, Visit visit) {
  for (int64_t row = 0; row < format.n; ++row) {
    for (int64_t span = 0, spans = format.spans(); span < spans; ++span) {
      const int64_t column = span * format.span_columns;
      visit(layout.record_at(row / kStripRows, column / kTileColumns) - layout.records_begin,
            layout.index_in_record(row, column));
    }
  }
}

}  // namespace

std::vector<uint8_t> write_records(const WeightFormat &format, const Parameters &parameters) {
  const TileLayout layout(format);
  std::vector<uint8_t> records(layout.payload_bytes() - layout.records_begin);
  size_t value = 0;
  for_each_value(format, layout, [&](int64_t record_at, int index) {
    uint8_t *record = records.data() + record_at;
    store_float(record, layout.scale_type, index, parameters.scales[value]);
    if (layout.has_offsets()) {
      store_float(record + layout.offsets_in_record, layout.offset_type, index,
                  parameters.offsets[value]);
    }
    if (layout.has_zeros) {
      record[layout.zeros_in_record + index] = parameters.zeros[value];
    }
    ++value;
  });
  return records;
}

Parameters read_records(const WeightFormat &format, const uint8_t *records) {
  const TileLayout layout(format);
  Parameters parameters;
  for_each_value(format, layout, [&](int64_t record_at, int index) {
    const uint8_t *record = records + record_at;
    parameters.scales.push_back(load_float(record, layout.scale_type, index));
    if (layout.has_offsets()) {
      parameters.offsets.push_back(
          load_float(record + layout.offsets_in_record, layout.offset_type, index));
    }
    if (layout.has_zeros) {
      parameters.zeros.push_back(record[layout.zeros_in_record + index]);
    }
  });
  return parameters;
}

}  // namespace qk::cuda
