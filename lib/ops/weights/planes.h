// From the planes of imported parts to those of one weight.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "lib/core/piece.h"
#include "lib/import/importer.h"

namespace qk {

// Of a plane that holds the entries of both types exactly.
DType common_type(DType a, DType b);

// Widens the planes and their types to the narrowest that also hold this matrix exactly.
void include_planes(ScaleFormat &scales, const ImportedMatrix &matrix);

// The column of one of the matrix's planes that serves a group.
inline int64_t column_of(const ImportedMatrix &matrix, Plane plane, int64_t group) {
  if (plane == kRowFactors) {
    return 0;
  }
  return plane < kSuperScales ? group : group / matrix.super_groups;
}

// The columns of a PlaneSource. Group g is column `source_group[g]` of the matrix's scales.
std::vector<int32_t> source_columns(const WeightFormat &format, Plane plane,
                                    const ImportedMatrix &matrix,
                                    std::span<const int32_t> source_group,
                                    std::span<const int32_t> group_of_span);

// What serves a part that lacks the plane.
float absent_entry(const FormatTraits &traits, Plane plane);

}  // namespace qk
