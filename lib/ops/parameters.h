// From the scales, zero points and offsets of imported parts to the Parameters of one weight.
//
// Kernels subtract a whole code, which is exact in 16 bits. So any other zero point z is split into
// the nearest code and a remainder, and scale * (code - z) joins the offset in float32.
#pragma once

#include <cstdint>
#include <span>

#include "lib/core/weight_format.h"
#include "lib/import/importer.h"

namespace qk {

class ParameterCollector {
 public:
  ParameterCollector(int bits, std::span<const int32_t> group_of_span)
      : bits_(bits), group_of_span_(group_of_span) {}

  // Appends rows, and refuses values that are not finite. Group g is column `source_group[g]` of
  // the matrix's parameters.
  void add_rows(const ImportedMatrix &matrix, int64_t first_row, int64_t rows,
                std::span<const int32_t> source_group);

  // Sets the format's planes and types to the narrowest that hold every part exactly.
  Parameters finish(WeightFormat &format);

 private:
  void add(const ImportedMatrix &matrix, int64_t row, int64_t group);

  int bits_;
  std::span<const int32_t> group_of_span_;
  Parameters values_;
  DType scale_type_ = DType::kNone;
  DType offset_type_ = DType::kNone;
  bool has_zeros_ = false;
};

}  // namespace qk
