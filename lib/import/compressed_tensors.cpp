// compressed-tensors, "pack-quantized": W = weight_scale * (q - z). Codes run along the rows of
// weight_packed, and zero points down the columns of weight_zero_point.

#include <algorithm>

#include "lib/core/error.h"
#include "lib/import/codes.h"
#include "lib/import/groups.h"
#include "lib/import/planes.h"

namespace qk {
namespace {

constexpr std::string_view kScale = "weight_scale";

bool is_per_tensor(const Tensor &tensor) {
  return std::all_of(tensor.shape.begin(), tensor.shape.begin() + tensor.rank,
                     [](int64_t size) { return size == 1; });
}

// [n, groups] in host memory, from that shape or from one value for the whole matrix.
Matrix read_plane(const ImportRequest &request, const Tensor &tensor, int64_t n, int64_t groups) {
  Matrix plane = is_per_tensor(tensor) && groups <= 1
                     ? Matrix{nullptr, tensor.type, n, 1, 0, 0}
                     : tensor.matrix(n, groups, concat("[n, groups] with n = ", n));
  plane.data = finite_on_host(request, tensor).data;
  return plane;
}

void read_zero_points(const ImportRequest &request, const Tensor &tensor, ImportedMatrix &matrix) {
  const int64_t groups = matrix.scales.columns;
  tensor.require_type({DType::kInt32, DType::kInt8});
  if (tensor.type == DType::kInt8) {
    const auto element_name = [&tensor](int64_t row, int64_t group) {
      return is_per_tensor(tensor) ? tensor.name : concat(tensor.name, "[", row, ", ", group, "]");
    };
    set_zero_points(matrix, {read_plane(request, tensor, matrix.n, groups),
                             matrix.traits().default_zero(), element_name});
  } else {
    const Matrix words = request.on_host(tensor.matrix(
        ceil_div(matrix.n * request.bits, kStreamWordBits), groups, "[n * bits / 32, groups]"));
    matrix.zeros = matrix.allocate(DType::kUInt8, groups, matrix.n).transposed();
    read_streams(words.transposed(), request.bits, matrix.zeros);
  }
  drop_middle_zero_points(matrix);
}

std::vector<int32_t> read_groups(const ImportRequest &request, int64_t k, int64_t groups) {
  if (const Tensor *g_idx = request.tensors.find("weight_g_idx")) {
    const std::vector<int64_t> indices = read_integers(request, *g_idx, k, "[k]");
    const bool is_placeholder = std::ranges::count(indices, -1) != 0;
    if (!is_placeholder) {
      if (request.group_size != 0) {
        require_group_count(request.group_size, k, groups, kScale);
      }
      return listed_groups(indices, g_idx->name, groups, kScale);
    }
  }
  return stated_or_equal_groups(request.group_size, k, groups, kScale);
}

}  // namespace

ImportedMatrix import_compressed_tensors(const ImportRequest &request) {
  const TensorSet &tensors = request.tensors;
  tensors.require_names_among(
      {"weight_packed", kScale, "weight_zero_point", "weight_g_idx", "weight_shape", "bias"});
  ImportedMatrix matrix;
  matrix.format = integer_format(request.bits);

  const auto shape = read_integers(request, tensors.get("weight_shape"), 2, "a pair");
  set_shape(matrix, shape[0], shape[1], "weight_shape");
  const Tensor &packed = tensors.get("weight_packed");
  packed.require_type({DType::kInt32});
  const Matrix words = packed.matrix(matrix.n, ceil_div(matrix.k * request.bits, kStreamWordBits),
                                     "weight_shape's [n, k * bits / 32]");
  check_bias(tensors, matrix.n);

  tensors.get(kScale).require_type(kFloatTypes);
  matrix.scales = read_plane(request, tensors.get(kScale), matrix.n, Tensor::kAnySize);
  if (const Tensor *zero_point = tensors.find("weight_zero_point")) {
    read_zero_points(request, *zero_point, matrix);
  }
  matrix.group_of_column = read_groups(request, matrix.k, matrix.scales.columns);
  locate_stream_codes(matrix, words);
  return matrix;
}

}  // namespace qk
