#include "lib/ops/weights/planes.h"

#include <algorithm>

#include "lib/core/error.h"
#include "lib/import/codes.h"

namespace qk {

DType common_type(DType a, DType b) {
  if (a == DType::kNone || b == DType::kNone) {
    return a == DType::kNone ? b : a;
  }
  require(a == b || (is_float(a) && is_float(b)), "a plane of scales or offsets is ", b,
          ", which cannot be stacked on one of ", a);
  return a == b ? a : DType::kFloat32;
}

void include_planes(ScaleFormat &scales, const ImportedMatrix &matrix) {
  scales.type = common_type(scales.type, matrix.scales.type);
  scales.offset_type = common_type(scales.offset_type, matrix.offsets.type);
  scales.has_zeros |= matrix.zeros.data != nullptr;
  scales.has_row_factors |= matrix.row_factors.data != nullptr;
  scales.has_super_scales |= matrix.super_scales.data != nullptr;
  scales.is_unsigned |= matrix.is_unsigned;
}

std::vector<int32_t> source_columns(const WeightFormat &format, Plane plane,
                                    const ImportedMatrix &matrix,
                                    std::span<const int32_t> source_group,
                                    std::span<const int32_t> group_of_span) {
  const ScaleFormat &scales = format.scales;
  const int spans = scales.columns_of(plane) / std::max(scales.span_columns, 1);  // of an entry
  return tabulate(format.entries(plane), [&](int64_t entry) {
    const int64_t group = source_group[group_of_span[entry * spans]];
    return static_cast<int32_t>(column_of(matrix, plane, group));
  });
}

float absent_entry(const FormatTraits &traits, Plane plane) {
  return static_cast<float>(plane == kZeros ? traits.default_zero() : (plane == kOffsets ? 0 : 1));
}

}  // namespace qk
