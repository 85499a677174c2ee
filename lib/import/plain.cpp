// The plain layout of qkernels.h: one code a byte, and parameters as [n, groups] matrices.

#include "lib/core/error.h"
#include "lib/import/codes.h"
#include "lib/import/groups.h"
#include "lib/import/planes.h"

namespace qk {
namespace {

void read_float_scales(const ImportRequest &request, ImportedMatrix &matrix) {
  const TensorSet &tensors = request.tensors;
  matrix.scales = read_floats(request, tensors.get("scales"), matrix.n, Tensor::kAnySize,
                              concat("[n, groups] with n = ", matrix.n));
  const int64_t groups = matrix.scales.columns;
  if (const Tensor *offsets = tensors.find("offsets")) {
    matrix.offsets = read_floats(request, *offsets, matrix.n, groups, "[n, groups]");
  }
  if (const Tensor *zeros = tensors.find("zeros")) {
    Matrix values = zeros->matrix(matrix.n, groups, "[n, groups]");
    values.data = finite_on_host(request, *zeros).data;
    set_zero_points(matrix, {values, 0, [](int64_t row, int64_t group) {
                               return concat("zeros[", row, ", ", group, "]");
                             }});
  }
}

void read_byte_scales(const ImportRequest &request, ImportedMatrix &matrix) {
  const TensorSet &tensors = request.tensors;
  matrix.scales = read_floats(request, tensors.get("scales"), matrix.n, Tensor::kAnySize,
                              "[n, groups]", {DType::kFloat8E4M3, DType::kFloat8E8M0});
  if (const Tensor *factors = tensors.find("row_factors")) {
    matrix.row_factors = read_floats(request, *factors, matrix.n, 1, "[n, 1]", {DType::kFloat32});
  }
}

}  // namespace

ImportedMatrix import_plain(const ImportRequest &request) {
  const TensorSet &tensors = request.tensors;
  ImportedMatrix matrix;
  matrix.format = request.format ? *request.format : plain_integer_format(request.bits);
  const bool byte_scales =
      matrix.traits().has_byte_scales && size_of(tensors.get("scales").type) == 1;
  if (byte_scales) {
    tensors.require_names_among({"codes", "scales", "row_factors", "g_idx"});
  } else {
    tensors.require_names_among({"codes", "scales", "zeros", "offsets", "g_idx"});
  }
  require(matrix.traits().has_zero_point || !(tensors.find("zeros") || tensors.find("offsets")),
          "zero points or offsets are given, but ", matrix.traits().name, " has neither");

  tensors.get("codes").require_type({DType::kUInt8});
  const Matrix codes = tensors.get("codes").matrix(Tensor::kAnySize, Tensor::kAnySize, "[n, k]");
  set_shape(matrix, codes.rows, codes.columns, "codes");

  if (byte_scales) {
    read_byte_scales(request, matrix);
  } else {
    read_float_scales(request, matrix);
  }

  const int64_t groups = matrix.scales.columns;
  if (const Tensor *g_idx = tensors.find("g_idx")) {
    matrix.group_of_column =
        listed_groups(read_integers(request, *g_idx, matrix.k, "[k]"), "g_idx", groups, "scales");
  } else {
    matrix.group_of_column = consecutive_groups(request.group_size, matrix.k, groups, "scales");
  }
  locate_byte_codes(matrix, codes);
  return matrix;
}

}  // namespace qk
