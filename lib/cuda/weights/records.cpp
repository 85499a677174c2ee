#include "lib/cuda/weights/records.h"

#include <algorithm>
#include <cmath>

namespace qk::cuda {
namespace {

// Where Records keep what the payload has at this byte.
template <typename SomeRecords>
auto *address_of(const TileLayout &layout, SomeRecords &records, int64_t at) {
  if (at >= layout.table_at) {
    return &records.table[at - layout.table_at];
  }
  return &records.in_slabs[at - (at / layout.slab_bytes + 1) * layout.slab_codes_bytes()];
}

// Calls visit(plane, index in Parameters, address) for every entry.
template <typename SomeRecords, typename Visit>
void for_each_entry(const WeightFormat &format, SomeRecords &records, Visit visit) {
  const TileLayout layout(format);
  for (const Plane plane : kPlanes) {
    const int64_t entries = format.entries(plane);
    for (int64_t i = 0; i < format.n * entries; ++i) {
      visit(plane, i,
            address_of(layout, records, layout.entry_at(plane, i / entries, i % entries)));
    }
  }
}

// No weight is larger than this times its scale, but for offsets.
double reach_of(const WeightFormat &format) {
  const double largest = format.traits().largest_value;
  return format.traits().has_residual() ? largest + largest / format.residual_scale() : largest;
}

// The power of two that brings weights up to this size just below 2^15, so that float16 holds both
// them and far smaller ones. Both it and its reciprocal are normal.
float gain_for(double largest) {
  return std::ldexp(1.0F, largest == 0 ? 0 : std::clamp(14 - std::ilogb(largest), -126, 126));
}

void write_gains(const WeightFormat &format, const Parameters &parameters, Records &records) {
  const TileLayout layout(format);
  const double reach = reach_of(format);
  const int64_t spans = format.spans();
  double largest_of_all = 0;
  for (int64_t row = 0; row < format.n; ++row) {
    double largest = 0;
    for (int64_t index = 0; index < spans; ++index) {
      const Span span = read_span(format.scales, 0, [&](Plane plane) {
        const int columns = format.scales.columns_of(plane);
        const int64_t entry = columns == 0 ? 0 : index * format.scales.span_columns / columns;
        return parameters[plane][row * format.entries(plane) + entry];
      });
      largest = std::max(largest, std::fabs(double{span.scale}) * reach + std::fabs(span.offset));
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
  Records records{TileLayout(format)};
  for_each_entry(format, records, [&](Plane plane, int64_t index, uint8_t *entry) {
    store_entry(entry, format.scales.type_of(plane), 0, parameters[plane][index]);
  });
  write_gains(format, parameters, records);
  return records;
}

Parameters read_records(const WeightFormat &format, const Records &records) {
  Parameters parameters;
  for_each_entry(format, records, [&](Plane plane, int64_t /*index*/, const uint8_t *entry) {
    parameters[plane].push_back(load_entry(entry, format.scales.type_of(plane), 0));
  });
  return parameters;
}

}  // namespace qk::cuda
