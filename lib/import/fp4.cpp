// MXFP4 and NVFP4: two E2M1 codes a byte, the even column in the low nibble, and a one-byte scale
// for each 32 or 16 columns.

#include <algorithm>
#include <cmath>

#include "lib/core/error.h"
#include "lib/core/formats/small_float.h"
#include "lib/import/codes.h"
#include "lib/import/groups.h"
#include "lib/import/planes.h"

namespace qk {
namespace {

// The codes are [n, k / 2] or, as gpt-oss has them, [n, groups, group_size / 2].
ImportedMatrix import_nibbles(const ImportRequest &request, const Tensor &codes,
                              const Tensor &given_scales, DType scale_type, int64_t group_size) {
  ImportedMatrix matrix;
  matrix.format = fixed_format(request, id_of<E2M1>());
  const Tensor scales = given_scales.bytes_as(scale_type);
  scales.require_type({scale_type});
  matrix.scales = scales.matrix(Tensor::kAnySize, Tensor::kAnySize, "[n, groups]");
  const int64_t groups = matrix.scales.columns;
  set_shape(matrix, matrix.scales.rows, groups * group_size, scales.name);
  check_bias(request.tensors, matrix.n);

  codes.require_type({DType::kUInt8});
  const int64_t group_bytes = group_size / 2;
  const std::string meaning = concat("[n, k / 2], with a scale for each ", group_size, " columns,");
  const bool is_in_blocks = codes.rank == 3;
  if (is_in_blocks) {
    codes.require_shape({matrix.n, groups, group_bytes}, meaning);
  } else {
    codes.require_shape({matrix.n, matrix.k / 2}, meaning);
  }
  const int64_t byte_stride = codes.strides[codes.rank - 1];
  const int64_t group_stride = is_in_blocks ? codes.strides[1] : group_bytes * byte_stride;

  matrix.scales.data = finite_on_host(request, scales).data;
  matrix.group_of_column = equal_groups(request.group_size, matrix.k, groups, scales.name);
  matrix.codes = static_cast<const uint8_t *>(codes.data);
  matrix.field_bits = 4;
  matrix.row_bit = tabulate(matrix.n, [&](int64_t row) { return 8 * row * codes.strides[0]; });
  matrix.column_bit = tabulate(matrix.k, [&](int64_t column) {
    const int64_t byte = column / group_size * group_stride + column % group_size / 2 * byte_stride;
    return 8 * byte + 4 * (column % 2);
  });
  return matrix;
}

}  // namespace

ImportedMatrix import_mxfp4(const ImportRequest &request) {
  const TensorSet &tensors = request.tensors;
  tensors.require_names_among({"weight_packed", "weight_scale", "blocks", "scales", "bias"});
  return import_nibbles(request, tensors.get_one_of({"weight_packed", "blocks"}),
                        tensors.get_one_of({"weight_scale", "scales"}), DType::kFloat8E8M0, 32);
}

ImportedMatrix import_nvfp4(const ImportRequest &request) {
  const TensorSet &tensors = request.tensors;
  tensors.require_names_among({"weight", "weight_packed", "weight_scale", "weight_scale_2",
                               "weight_global_scale", "input_scale", "input_global_scale", "bias"});
  ImportedMatrix matrix = import_nibbles(request, tensors.get_one_of({"weight_packed", "weight"}),
                                         tensors.get("weight_scale"), DType::kFloat8E4M3, 16);

  // ModelOpt's multiplies, and compressed-tensors' divides.
  const Tensor &global = tensors.get_one_of({"weight_global_scale", "weight_scale_2"});
  global.require_type(kFloatTypes);
  if (global.rank != 0) {
    global.require_shape({1}, "one value");
  }
  const float value = load_float(finite_on_host(request, global).data, global.type, 0);
  const float factor = global.name == "weight_scale_2" ? value : 1 / value;
  require(std::isfinite(factor * E4M3::kTraits.largest_value), global.name, " is ", value,
          ", which gives scales too large for float32");
  matrix.row_factors = matrix.allocate(DType::kFloat32, matrix.n, 1);
  std::fill_n(static_cast<float *>(matrix.row_factors.data), matrix.n, factor);
  return matrix;
}

}  // namespace qk
