#include "lib/ops/weights/parameters.h"

#include <algorithm>
#include <type_traits>

#include "lib/import/codes.h"

namespace qk {
namespace {

DType common_type(DType a, DType b) {
  if (a == DType::kNone || b == DType::kNone) {
    return a == DType::kNone ? b : a;
  }
  return a == b ? a : DType::kFloat32;
}

// Copies the chosen columns of a plane, if there is one, to dense rows of `out` from `first_row`.
template <typename Value>
void gather(const Matrix &plane, std::span<const int32_t> columns, std::vector<Value> &out,
            int64_t first_row) {
  // Most checkpoints store planes transposed. A few rows at a time read whole cache lines of those.
  constexpr int64_t kRowsAtOnce = 16;
  const int64_t width = std::ssize(columns);
  for (int64_t top = 0; plane.data != nullptr && top < plane.rows; top += kRowsAtOnce) {
    const int64_t bottom = std::min(top + kRowsAtOnce, plane.rows);
    for (int64_t place = 0; place < width; ++place) {
      for (int64_t row = top; row < bottom; ++row) {
        Value &value = out[(first_row + row) * width + place];
        if constexpr (std::is_same_v<Value, float>) {
          value = plane.load(row, columns[place]);
        } else {
          value = static_cast<const Value *>(plane.data)[plane.index(row, columns[place])];
        }
      }
    }
  }
}

}  // namespace

void include_planes(WeightFormat &format, const ImportedMatrix &matrix) {
  format.scale_type = common_type(format.scale_type, matrix.scales.type);
  format.offset_type = common_type(format.offset_type, matrix.offsets.type);
  format.has_zeros = format.has_zeros || matrix.zeros.data != nullptr;
}

// The initial values serve parts that lack a plane.
ParameterCollector::ParameterCollector(const WeightFormat &format,
                                       std::span<const int32_t> group_of_span)
    : group_of_span_(group_of_span) {
  const int64_t count = format.n * std::ssize(group_of_span);
  values_.scales.resize(count);
  values_.zeros.resize(format.has_zeros ? count : 0, middle_code(format.bits()));
  values_.offsets.resize(format.has_offsets() ? count : 0);
}

void ParameterCollector::add_rows(const ImportedMatrix &matrix, int64_t first_row, int64_t rows,
                                  std::span<const int32_t> source_group) {
  const std::vector<int32_t> columns = tabulate(
      std::ssize(group_of_span_), [&](int64_t span) { return source_group[group_of_span_[span]]; });
  gather(matrix.scales.slice(first_row, rows), columns, values_.scales, rows_);
  gather(matrix.zeros.slice(first_row, rows), columns, values_.zeros, rows_);
  gather(matrix.offsets.slice(first_row, rows), columns, values_.offsets, rows_);
  rows_ += rows;
}

}  // namespace qk
