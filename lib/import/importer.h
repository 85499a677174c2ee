// An importer checks the tensors of one outside layout and says where everything lies in them. It
// copies no codes, and knows nothing of backends.
#pragma once

#include <qkernels.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "lib/core/matrix.h"
#include "lib/core/tensor.h"
#include "lib/core/weight_format.h"

namespace qk {

struct ImportRequest {
  const TensorSet &tensors;
  int bits;
  int64_t group_size;
  // The same matrix where the host can read it, for as long as packing lasts.
  std::function<Matrix(const Matrix &)> on_host;
};

struct ImportedMatrix {
  int64_t n = 0;
  int64_t k = 0;
  Codec codec = Codec::kInt4;

  // As in CodeSource, for every row and column.
  const uint8_t *codes = nullptr;
  int field_bits = 8;
  std::vector<int64_t> row_bit;
  std::vector<int64_t> column_bit;

  std::vector<int32_t> group_of_column;
  // [n, groups] in host memory. Absent ones have null data.
  Matrix scales;
  Matrix zeros;
  Matrix offsets;
};

ImportedMatrix import_matrix(qk_layout layout, const ImportRequest &request);

ImportedMatrix import_plain(const ImportRequest &request);

// The columns in a group, at most k. Refuses a size that is neither positive nor QK_PER_CHANNEL.
int64_t columns_per_group(int64_t group_size, int64_t k);

}  // namespace qk
