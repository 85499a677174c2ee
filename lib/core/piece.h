// Some rows of weights that are to be packed, where they lie in a checkpoint's tensors.
#pragma once

#include <cstdint>

#include "lib/core/code_source.h"
#include "lib/core/matrix.h"

namespace qk {

// The format's type for the plane holds every entry exactly.
struct PlaneSource {
  Matrix values;                     // a row for each of the piece's; null data if it has none
  const int32_t *columns = nullptr;  // of `values`, for each entry of a row
  float absent = 0;                  // every entry, if it has none

  [[nodiscard]] QK_HOST_DEVICE float entry(int64_t row, int64_t index) const {
    return values.data == nullptr
               ? absent
               : load_entry(values.data, values.type, values.index(row, columns[index]));
  }
};

// The data of its codes is in host or device memory, and all else in host memory.
struct Piece {
  CodeSource codes;
  PerPlane<PlaneSource> planes;

  [[nodiscard]] Piece slice(int64_t first, int64_t count) const {
    Piece part{codes.slice(first, count), planes};
    for (PlaneSource &plane : part.planes) {
      plane.values = plane.values.slice(first, count);
    }
    return part;
  }
};

}  // namespace qk
