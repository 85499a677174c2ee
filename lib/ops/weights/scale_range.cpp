#include "lib/ops/weights/scale_range.h"

#include <algorithm>
#include <array>
#include <limits>

#include "lib/ops/weights/planes.h"

namespace qk {
namespace {

// The least magnitude but 0, and the greatest. The bits of floats are in the same order as they
// are, and comparing those vectorizes.
template <typename Bits>
std::array<float, 2> extremes_of(const Matrix &floats) {
  constexpr Bits kMagnitude = std::numeric_limits<Bits>::max();
  Bits below_least = kMagnitude;
  Bits greatest = 0;
  for (int64_t row = 0; row < floats.rows; ++row) {
    const Bits *first = static_cast<const Bits *>(floats.data) + floats.index(row, 0);
    for (int64_t column = 0; column < floats.columns; ++column) {
      Bits bits = 0;
      std::memcpy(&bits, first + column * floats.column_stride, sizeof bits);
      bits &= kMagnitude;
      below_least = std::min<Bits>(below_least, (bits - 1) & kMagnitude);
      greatest = std::max(greatest, bits);
    }
  }
  const auto value = [&](Bits bits) {
    if constexpr (sizeof bits == sizeof(float)) {
      return bit_cast<float>(bits);
    } else {
      return floats.type == DType::kFloat16 ? float16_to_float(bits) : bfloat16_to_float(bits);
    }
  };
  return {greatest == 0 ? 0 : value(static_cast<Bits>(below_least + 1)), value(greatest)};
}

// The same of one row of one-byte floats. Byte 0 of E8M0 is not 0.
std::array<float, 2> extremes_of_bytes(const Matrix &scales, int64_t row) {
  const bool is_e4m3 = scales.type == DType::kFloat8E4M3;
  const uint8_t magnitude = is_e4m3 ? 0x7f : 0xff;
  const uint8_t first_code = is_e4m3 ? 1 : 0;
  const uint8_t *first = static_cast<const uint8_t *>(scales.data) + scales.index(row, 0);
  uint8_t least = UINT8_MAX;
  uint8_t greatest = 0;
  for (int64_t column = 0; column < scales.columns; ++column) {
    const uint8_t bits = first[column * scales.column_stride] & magnitude;
    least = std::min<uint8_t>(least, bits - first_code);
    greatest = std::max(greatest, bits);
  }
  least += first_code;
  const auto value = is_e4m3 ? e4m3_to_float : e8m0_to_float;
  return {value(least), value(greatest)};
}

}  // namespace

void ScaleRange::include(const ImportedMatrix &matrix, int64_t first_row, int64_t rows,
                         std::span<const int32_t> groups) {
  if (matrix.scales.data == nullptr) {
    return;
  }
  const double reach = matrix.traits().largest_value;
  least_value_ = matrix.traits().least_value;
  ScaleFormat planes;
  include_planes(planes, matrix);
  const auto [lowest, highest] = std::ranges::minmax(groups);
  const bool are_adjacent = highest - lowest + 1 == std::ssize(groups);
  if (are_adjacent && !planes.has_offsets() && !planes.is_in_bytes()) {
    Matrix scales =
        matrix.scales.slice(first_row, rows).transposed().slice(lowest, std::ssize(groups));
    scales = scales.column_stride == 1 ? scales : scales.transposed();
    for (const float scale :
         size_of(scales.type) == 2 ? extremes_of<int16_t>(scales) : extremes_of<int32_t>(scales)) {
      include(scale, scale * reach);
    }
    return;
  }

  if (planes.has_super_scales) {
    include_two_level(matrix, first_row, rows, lowest, highest + 1);
    return;
  }
  if (are_adjacent && planes.is_in_bytes()) {
    const Matrix scales = matrix.scales.transposed().slice(lowest, std::ssize(groups)).transposed();
    for (int64_t row = first_row; row < first_row + rows; ++row) {
      const float factor = planes.has_row_factors ? std::abs(matrix.row_factors.load(row, 0)) : 1;
      for (const float scale : extremes_of_bytes(scales, row)) {
        include(scale * factor, scale * factor * reach);
      }
    }
    return;
  }

  planes.has_zeros = false;
  PerPlane<Matrix> sources;
  std::ranges::transform(kPlanes, sources.begin(),
                         [&](Plane plane) { return matrix.plane(plane); });
  for (int64_t row = first_row; row < first_row + rows; ++row) {
    for (const int64_t group : groups) {
      const Span span = read_span(planes, 0, [&](Plane plane) {
        const Matrix &source = sources[plane];
        const int64_t column = column_of(matrix, plane, group);
        return load_entry(source.data, source.type, source.index(row, column));
      });
      const double scale = std::abs(span.scale);
      const double offset = std::abs(span.offset);
      include(std::max(scale, offset / reach), scale * reach + offset);
    }
  }
}

// The planes are dense, and the groups are those of whole super-scales.
void ScaleRange::include_two_level(const ImportedMatrix &matrix, int64_t first_row, int64_t rows,
                                   int64_t first_group, int64_t end_group) {
  const double reach = matrix.traits().largest_value;
  const auto *scales = static_cast<const int8_t *>(matrix.scales.data);
  const auto *offsets = static_cast<const int8_t *>(matrix.offsets.data);
  for (int64_t row = first_row; row < first_row + rows; ++row) {
    for (int64_t group = first_group; group < end_group; group += matrix.super_groups) {
      const int64_t super = group / matrix.super_groups;
      const double super_scale = matrix.super_scales.load(row, super);
      const double super_offset = offsets == nullptr ? 0 : matrix.super_offsets.load(row, super);
      const int64_t first = matrix.scales.index(row, group);
      for (int64_t i = first; i < first + matrix.super_groups; ++i) {
        const double scale = std::abs(super_scale * scales[i]);
        const double offset = offsets == nullptr ? 0 : std::abs(super_offset * offsets[i]);
        include(std::max(scale, offset / reach), scale * reach + offset);
      }
    }
  }
}

void ScaleRange::include(double scale, double largest_weight) {
  least_scale_ = scale == 0 ? least_scale_ : std::min(least_scale_, scale);
  largest_weight_ = std::max(largest_weight_, largest_weight);
}

}  // namespace qk
