// The plain layout of qkernels.h: one code a byte, and parameters as [n, groups] matrices.

#include "lib/core/error.h"
#include "lib/import/importer.h"

namespace qk {
namespace {

std::vector<int64_t> multiples_of(int64_t step, int64_t count) {
  std::vector<int64_t> values(count);
  for (int64_t i = 0; i < count; ++i) {
    values[i] = i * step;
  }
  return values;
}

std::vector<int32_t> listed_groups(const ImportRequest &request, const Tensor &g_idx, int64_t k,
                                   int64_t groups) {
  g_idx.require_type({DType::kInt32, DType::kInt64});
  const Matrix indices = request.on_host(g_idx.row_vector(k, "[k]"));
  std::vector<int32_t> group_of_column(k);
  for (int64_t column = 0; column < k; ++column) {
    const int64_t at = indices.index(0, column);
    const int64_t group = indices.type == DType::kInt32 ? static_cast<int32_t *>(indices.data)[at]
                                                        : static_cast<int64_t *>(indices.data)[at];
    require(group >= 0 && group < groups, "g_idx[", column, "] is ", group,
            ", but must be from 0 to ", groups - 1, ", since scales has ", groups, " groups");
    group_of_column[column] = static_cast<int32_t>(group);
  }
  return group_of_column;
}

std::vector<int32_t> consecutive_groups(int64_t group_size, int64_t k, int64_t groups) {
  const int64_t size = group_size == 0 && groups == 1 ? k : columns_per_group(group_size, k);
  require(groups == ceil_div(k, size), "tensor 'scales' has ", groups, " groups a row, but k = ", k,
          " with a group_size of ", group_size, " makes ", ceil_div(k, size));
  std::vector<int32_t> group_of_column(k);
  for (int64_t column = 0; column < k; ++column) {
    group_of_column[column] = static_cast<int32_t>(column / size);
  }
  return group_of_column;
}

}  // namespace

ImportedMatrix import_plain(const ImportRequest &request) {
  const TensorSet &tensors = request.tensors;
  tensors.require_names_among({"codes", "scales", "zeros", "offsets", "g_idx"});
  ImportedMatrix matrix;
  matrix.codec = integer_codec(request.bits);

  tensors.get("codes").require_type({DType::kUInt8});
  const Matrix codes = tensors.get("codes").matrix(Tensor::kAnySize, Tensor::kAnySize, "[n, k]");
  matrix.n = codes.rows;
  matrix.k = codes.columns;
  matrix.codes = static_cast<const uint8_t *>(codes.data);

  const Tensor &scales = tensors.get("scales");
  scales.require_type(kFloatTypes);
  matrix.scales = request.on_host(
      scales.matrix(matrix.n, Tensor::kAnySize, concat("[n, groups] with n = ", matrix.n)));
  const int64_t groups = matrix.scales.columns;
  if (const Tensor *zeros = tensors.find("zeros")) {
    matrix.zeros = request.on_host(zeros->matrix(matrix.n, groups, "[n, groups]"));
  }
  if (const Tensor *offsets = tensors.find("offsets")) {
    offsets->require_type(kFloatTypes);
    matrix.offsets = request.on_host(offsets->matrix(matrix.n, groups, "[n, groups]"));
  }

  const Tensor *g_idx = tensors.find("g_idx");
  matrix.group_of_column = g_idx != nullptr
                               ? listed_groups(request, *g_idx, matrix.k, groups)
                               : consecutive_groups(request.group_size, matrix.k, groups);
  matrix.row_bit = multiples_of(8 * codes.row_stride, matrix.n);
  matrix.column_bit = multiples_of(8 * codes.column_stride, matrix.k);
  return matrix;
}

}  // namespace qk
