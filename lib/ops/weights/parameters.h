// From the planes of imported parts to the Parameters of one weight.
#pragma once

#include <cstdint>
#include <span>

#include "lib/core/weight_format.h"
#include "lib/import/importer.h"

namespace qk {

// Widens the planes and their types to the narrowest that also hold this matrix exactly.
void include_planes(ScaleFormat &scales, const ImportedMatrix &matrix);

// Narrows super_columns until no entry spans two of the matrix's super-scales. The tables are those
// of ParameterCollector.
void include_super_columns(ScaleFormat &scales, const ImportedMatrix &matrix,
                           std::span<const int32_t> source_group,
                           std::span<const int32_t> group_of_span);

class ParameterCollector {
 public:
  ParameterCollector(const WeightFormat &format, std::span<const int32_t> group_of_span);

  // Appends rows. Group g is column `source_group[g]` of the matrix's planes.
  void add_rows(const ImportedMatrix &matrix, int64_t first_row, int64_t rows,
                std::span<const int32_t> source_group);

  [[nodiscard]] const Parameters &parameters() const { return values_; }

 private:
  WeightFormat format_;
  std::span<const int32_t> group_of_span_;
  Parameters values_;
  int64_t rows_ = 0;
};

}  // namespace qk
