#include "lib/ops/weights/parameters.h"

#include <algorithm>
#include <numeric>

#include "lib/core/error.h"
#include "lib/import/codes.h"

namespace qk {
namespace {

DType common_type(DType a, DType b) {
  if (a == DType::kNone || b == DType::kNone) {
    return a == DType::kNone ? b : a;
  }
  require(a == b || (is_float(a) && is_float(b)), "a plane of scales or offsets is ", b,
          ", which cannot be stacked on one of ", a);
  return a == b ? a : DType::kFloat32;
}

// Copies the chosen columns of a plane, if there is one, to dense rows of `out` from `first_row`.
void gather(const Matrix &plane, std::span<const int32_t> columns, std::vector<float> &out,
            int64_t first_row) {
  // Most checkpoints store planes transposed. A few rows at a time read whole cache lines of those.
  constexpr int64_t kRowsAtOnce = 16;
  const int64_t width = std::ssize(columns);
  for (int64_t top = 0; plane.data != nullptr && top < plane.rows; top += kRowsAtOnce) {
    const int64_t bottom = std::min(top + kRowsAtOnce, plane.rows);
    for (int64_t place = 0; place < width; ++place) {
      for (int64_t row = top; row < bottom; ++row) {
        out[(first_row + row) * width + place] =
            load_entry(plane.data, plane.type, plane.index(row, columns[place]));
      }
    }
  }
}

}  // namespace

void include_planes(ScaleFormat &scales, const ImportedMatrix &matrix) {
  scales.type = common_type(scales.type, matrix.scales.type);
  scales.offset_type = common_type(scales.offset_type, matrix.offsets.type);
  scales.has_zeros |= matrix.zeros.data != nullptr;
  scales.has_row_factors |= matrix.row_factors.data != nullptr;
  scales.has_super_scales |= matrix.super_scales.data != nullptr;
}

void include_super_columns(ScaleFormat &scales, const ImportedMatrix &matrix,
                           std::span<const int32_t> source_group,
                           std::span<const int32_t> group_of_span) {
  if (matrix.super_scales.data == nullptr || scales.span_columns == 0) {
    return;
  }
  const auto super_of = [&](int64_t span) {
    return source_group[group_of_span[span]] / matrix.super_groups;
  };
  int64_t columns = std::gcd(int{scales.super_columns}, kMaxSpan);
  for (int64_t span = 1; span < std::ssize(group_of_span); ++span) {
    if (super_of(span) != super_of(span - 1)) {
      columns = std::gcd(columns, span * scales.span_columns);
    }
  }
  scales.super_columns = static_cast<uint8_t>(columns);
}

// The initial values serve parts that lack a plane.
ParameterCollector::ParameterCollector(const WeightFormat &format,
                                       std::span<const int32_t> group_of_span)
    : format_(format), group_of_span_(group_of_span) {
  for (const Plane plane : kPlanes) {
    const int absent =
        plane == kZeros ? format.traits().default_zero() : (plane == kOffsets ? 0 : 1);
    values_[plane].resize(format.n * format.entries(plane), static_cast<float>(absent));
  }
}

void ParameterCollector::add_rows(const ImportedMatrix &matrix, int64_t first_row, int64_t rows,
                                  std::span<const int32_t> source_group) {
  const ScaleFormat &scales = format_.scales;
  for (const Plane plane : kPlanes) {
    const int spans = scales.columns_of(plane) / std::max(scales.span_columns, 1);  // of an entry
    const int64_t groups = plane >= kSuperScales ? matrix.super_groups : 1;
    const std::vector<int32_t> columns = tabulate(format_.entries(plane), [&](int64_t entry) {
      return plane == kRowFactors
                 ? 0
                 : static_cast<int32_t>(source_group[group_of_span_[entry * spans]] / groups);
    });
    gather(matrix.plane(plane).slice(first_row, rows), columns, values_[plane], rows_);
  }
  rows_ += rows;
}

}  // namespace qk
