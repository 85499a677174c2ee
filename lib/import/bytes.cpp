// FP8 and int8 weights, a byte each. A scale serves the tensor, a row, or a block of group_rows by
// group_size, of which the last in either direction may be short.

#include <algorithm>
#include <cstring>

#include "lib/core/error.h"
#include "lib/core/formats/small_float.h"
#include "lib/import/codes.h"
#include "lib/import/groups.h"
#include "lib/import/planes.h"

namespace qk {
namespace {

// A value for each block, from [], [rows], [rows, groups] or ModelOpt's [rows, 1, groups, 1].
Matrix grid_of(const Tensor &tensor) {
  const bool is_spread = tensor.rank == 4 && tensor.shape[1] == 1 && tensor.shape[3] == 1;
  if (tensor.rank > 2 && !is_spread) {
    tensor.require_shape({Tensor::kAnySize, Tensor::kAnySize}, "[rows, groups]");
  }
  const int across = is_spread ? 2 : 1;
  return {tensor.data,
          tensor.type,
          tensor.rank > 0 ? tensor.shape[0] : 1,
          tensor.rank > 1 ? tensor.shape[across] : 1,
          tensor.strides[0],
          tensor.strides[across]};
}

// [n, groups], with each value repeated down the rows of its block.
Matrix by_rows(const ImportRequest &request, const Tensor &tensor, ImportedMatrix &matrix) {
  require(request.group_rows >= 0, "group_rows is ", request.group_rows,
          ", but must not be negative");
  Matrix grid = grid_of(tensor);
  const bool is_single = grid.rows == 1 && grid.columns == 1;
  const int64_t block_rows = request.group_rows != 0
                                 ? std::min<int64_t>(request.group_rows, matrix.n)
                                 : (is_single ? matrix.n : 1);
  require(grid.rows == ceil_div(matrix.n, block_rows) && grid.columns <= matrix.k, "tensor '",
          tensor.name, "' has ", grid.rows, " by ", grid.columns, " values, but n = ", matrix.n,
          " with a group_rows of ", request.group_rows, " makes ", ceil_div(matrix.n, block_rows),
          " rows, of at most k = ", matrix.k);
  grid.data = finite_on_host(request, tensor).data;
  // E8M0 is exact in bfloat16.
  const bool widens = grid.type == DType::kFloat8E8M0;
  const Matrix rows =
      matrix.allocate(widens ? DType::kBFloat16 : grid.type, matrix.n, grid.columns);
  const int64_t row_bytes = rows.columns * size_of(rows.type);
  auto *to = static_cast<uint8_t *>(rows.data);
  for (int64_t row = 0; row < matrix.n; ++row, to += row_bytes) {
    if (row % block_rows != 0) {
      std::memcpy(to, to - row_bytes, row_bytes);
      continue;
    }
    for (int64_t group = 0; group < grid.columns; ++group) {
      store_entry(to, rows.type, group,
                  load_entry(grid.data, grid.type, grid.index(row / block_rows, group)));
    }
  }
  return rows;
}

ImportedMatrix import_bytes(const ImportRequest &request, FormatId format, const Tensor &scales) {
  ImportedMatrix matrix;
  matrix.format = fixed_format(request, format);
  const Matrix bytes =
      request.tensors.get("weight").matrix(Tensor::kAnySize, Tensor::kAnySize, "[n, k]");
  set_shape(matrix, bytes.rows, bytes.columns, "weight");
  check_bias(request.tensors, matrix.n);
  matrix.scales = by_rows(request, scales, matrix);
  matrix.group_of_column =
      consecutive_groups(request.group_size, matrix.k, matrix.scales.columns, scales.name);
  matrix.codes_name = "weight";
  locate_byte_codes(matrix, bytes);
  return matrix;
}

}  // namespace

ImportedMatrix import_fp8(const ImportRequest &request) {
  const TensorSet &tensors = request.tensors;
  tensors.require_names_among(
      {"weight", "weight_scale", "weight_scale_inv", "input_scale", "bias"});
  tensors.get("weight").require_type({DType::kFloat8E4M3, DType::kUInt8});
  // Both multiply, whatever the name says.
  const Tensor scales =
      tensors.get_one_of({"weight_scale", "weight_scale_inv"}).bytes_as(DType::kFloat8E8M0);
  scales.require_type({DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat8E8M0});
  return import_bytes(request, id_of<E4M3>(), scales);
}

ImportedMatrix import_int8(const ImportRequest &request) {
  const TensorSet &tensors = request.tensors;
  tensors.require_names_among(
      {"weight", "weight_scale", "weight_zero_point", "input_scale", "input_zero_point", "bias"});
  tensors.get("weight").require_type({DType::kInt8});
  tensors.get("weight_scale").require_type(kFloatTypes);
  ImportedMatrix matrix = import_bytes(request, id_of<Int8>(), tensors.get("weight_scale"));
  matrix.flipped_bits = 0x80;  // two's complement
  if (const Tensor *zero_point = tensors.find("weight_zero_point")) {
    zero_point->require_type({DType::kInt8});
    const Matrix zeros = by_rows(request, *zero_point, matrix);
    require(zeros.columns == matrix.scales.columns, "tensor 'weight_zero_point' has ",
            zeros.columns, " groups a row, but 'weight_scale' has ", matrix.scales.columns);
    set_zero_points(matrix, {zeros, Int8::kTraits.default_zero()});
    drop_middle_zero_points(matrix);
  }
  return matrix;
}

}  // namespace qk
