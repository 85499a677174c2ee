// Early GPTQ: W = scales * q - zeros, with one scale a row and zeros already multiplied by it.

#include "lib/import/codes.h"
#include "lib/import/groups.h"
#include "lib/import/planes.h"

namespace qk {
namespace {

// zeros / scales is a code only up to rounding, so what that code misses stays as an offset. With
// all of it in the offset, a kernel would find small weights as the difference of large numbers.
void split_zeros(ImportedMatrix &matrix, const Matrix &zeros) {
  matrix.zeros = matrix.allocate(DType::kUInt8, matrix.n, 1);
  const Matrix offsets = matrix.allocate(DType::kFloat32, matrix.n, 1);
  for (int64_t row = 0; row < matrix.n; ++row) {
    const double scale = matrix.scales.load(row, 0);
    const double zero = zeros.load(row, 0);
    const int bits = matrix.traits().bits;
    const int code = scale == 0 ? matrix.traits().default_zero() : nearest_code(zero / scale, bits);
    static_cast<uint8_t *>(matrix.zeros.data)[row] = static_cast<uint8_t>(code);
    offsets.store(row, 0, static_cast<float>(scale * code - zero));
    if (offsets.load(row, 0) != 0) {
      matrix.offsets = offsets;
    }
  }
}

}  // namespace

ImportedMatrix import_vecquant(const ImportRequest &request) {
  const TensorSet &tensors = request.tensors;
  tensors.require_names_among({"qweight", "scales", "zeros", "bias"});
  ImportedMatrix matrix = import_qweight_columns(request);
  check_bias(tensors, matrix.n);
  matrix.scales = read_floats(request, tensors.get("scales"), matrix.n, 1, "[n, 1]");
  matrix.group_of_column = equal_groups(request.group_size, matrix.k, 1, "scales");
  split_zeros(matrix, read_floats(request, tensors.get("zeros"), matrix.n, 1, "[n, 1]"));
  drop_middle_zero_points(matrix);
  return matrix;
}

}  // namespace qk
