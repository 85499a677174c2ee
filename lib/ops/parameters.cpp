#include "lib/ops/parameters.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "lib/core/error.h"

namespace qk {
namespace {

DType common_type(DType a, DType b) {
  if (a == DType::kNone || b == DType::kNone) {
    return a == DType::kNone ? b : a;
  }
  return a == b ? a : DType::kFloat32;
}

double finite_element(const Matrix &matrix, const char *name, int64_t row, int64_t group) {
  const double value = load_number(matrix.data, matrix.type, matrix.index(row, group));
  require(std::isfinite(value), name, "[", row, ", ", group, "] is ", value,
          ", but must be finite");
  return value;
}

}  // namespace

void ParameterCollector::add_rows(const ImportedMatrix &matrix, int64_t first_row, int64_t rows,
                                  std::span<const int32_t> source_group) {
  scale_type_ = common_type(scale_type_, matrix.scales.type);
  offset_type_ = common_type(offset_type_, matrix.offsets.type);
  has_zeros_ = has_zeros_ || matrix.zeros.data != nullptr;
  for (int64_t row = first_row; row < first_row + rows; ++row) {
    for (const int32_t group : group_of_span_) {
      add(matrix, row, source_group[group]);
    }
  }
}

void ParameterCollector::add(const ImportedMatrix &matrix, int64_t row, int64_t group) {
  const double scale = finite_element(matrix.scales, "scales", row, group);
  double offset =
      matrix.offsets.data == nullptr ? 0 : finite_element(matrix.offsets, "offsets", row, group);
  double zero_code = middle_code(bits_);
  if (matrix.zeros.data != nullptr) {
    const double zero = finite_element(matrix.zeros, "zeros", row, group);
    zero_code = std::clamp<double>(std::round(zero), 0, (1 << bits_) - 1);
    if (zero_code != zero) {
      offset += scale * (zero_code - zero);
      offset_type_ = DType::kFloat32;
      require(std::isfinite(static_cast<float>(offset)), "zeros[", row, ", ", group, "] is ", zero,
              ", which with its scale of ", scale, " gives weights too large for float32");
    }
  }
  values_.scales.push_back(static_cast<float>(scale));
  values_.zeros.push_back(static_cast<uint8_t>(zero_code));
  values_.offsets.push_back(static_cast<float>(offset));
}

Parameters ParameterCollector::finish(WeightFormat &format) {
  format.scale_type = scale_type_;
  format.offset_type = offset_type_;
  format.has_zeros = has_zeros_;
  if (!format.has_zeros) {
    values_.zeros = std::vector<uint8_t>();
  }
  if (!format.has_offsets()) {
    values_.offsets = std::vector<float>();
  }
  return std::move(values_);
}

}  // namespace qk
