// How far apart some weights' scales lie, which tells whether float16 can hold the scaled weights.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>

#include "lib/import/importer.h"

namespace qk {

class ScaleRange {
 public:
  // Only a shard's own groups count: its format must not depend on what it was cut from.
  void include(const ImportedMatrix &matrix, int64_t first_row, int64_t rows,
               std::span<const int32_t> groups);

  // As WeightFormat::has_wide_scales.
  [[nodiscard]] bool is_wide() const {
    return largest_weight_ > kWidestScaleRange * least_scale_ * least_value_;
  }

 private:
  void include_two_level(const ImportedMatrix &matrix, int64_t first_row, int64_t rows,
                         int64_t first_group, int64_t end_group);
  void include(double scale, double largest_weight);

  double least_scale_ = INFINITY;  // but for 0, which float16 holds
  double least_value_ = 1;
  double largest_weight_ = 0;
};

}  // namespace qk
