#include "lib/cuda/weights/records.h"

#include <algorithm>
#include <cmath>

namespace qk::cuda {
namespace {

// Calls visit(record, index within it) for each row and span, in row-major order.
template <typename SomeRecords, typename Visit>
void for_each_value(const WeightFormat &format, SomeRecords &records, Visit visit) {
  const TileLayout layout(format);
  for (int64_t row = 0; row < format.n; ++row) {
    const int64_t strip = row / kStripRows;
    for (int64_t span = 0, spans = format.spans(); span < spans; ++span) {
      const int64_t column = span * format.span_columns;
      const int index = layout.index_in_record(row, column);
      if (layout.per_channel) {
        visit(&records.table[layout.channel_record_at(strip) - layout.table_at], index);
        continue;
      }
      const int64_t slab = strip / kBandStrips * layout.tiles + column / kTileColumns;
      visit(&records.in_slabs[(slab * kBandStrips + strip % kBandStrips) * layout.record_bytes],
            index);
    }
  }
}

// No weight is larger than this times its scale, but for offsets.
double reach_of(const TileLayout &layout) {
  if (is_codebook(layout.codec)) {
    return has_residual(layout.codec) ? 4 + 4 / double{layout.residual_scale} : 4;
  }
  return 1 << layout.bits;
}

// The power of two that brings weights up to this size just below 2^15, so that float16 holds both
// them and far smaller ones. Both it and its reciprocal are normal.
float gain_for(double largest) {
  return std::ldexp(1.0F, largest == 0 ? 0 : std::clamp(14 - std::ilogb(largest), -126, 126));
}

void write_gains(const WeightFormat &format, const Parameters &parameters, Records &records) {
  const TileLayout layout(format);
  const double reach = reach_of(layout);
  const int64_t spans = format.spans();
  double largest_of_all = 0;
  for (int64_t row = 0; row < format.n; ++row) {
    double largest = 0;
    for (int64_t i = row * spans; i < (row + 1) * spans; ++i) {
      largest =
          std::max(largest, std::fabs(double{parameters.scales[i]}) * reach +
                                (format.has_offsets() ? std::fabs(parameters.offsets[i]) : 0));
    }
    store_float(records.table.data(), DType::kFloat32, row, gain_for(largest));
    largest_of_all = std::max(largest_of_all, largest);
  }
  store_float(&records.table[layout.common_gain_at() - layout.table_at], DType::kFloat32, 0,
              gain_for(largest_of_all));
}

}  // namespace

Records::Records(const TileLayout &layout)
    : in_slabs(int64_t{layout.bands} * layout.tiles *
               (layout.slab_bytes - layout.slab_codes_bytes())),
      table(layout.payload_bytes() - layout.table_at) {}

Records write_records(const WeightFormat &format, const Parameters &parameters) {
  const TileLayout layout(format);
  Records records(layout);
  size_t value = 0;
  for_each_value(format, records, [&](uint8_t *record, int index) {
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
  write_gains(format, parameters, records);
  return records;
}

Parameters read_records(const WeightFormat &format, const Records &records) {
  const TileLayout layout(format);
  Parameters parameters;
  for_each_value(format, records, [&](const uint8_t *record, int index) {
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
