// PyTorch's int4: W = (q - 8) * scale + offset, with the two side by side in scales_and_zeros. The
// codes come as bytes, or as the tiles that _convert_weight_to_int4pack makes on NVIDIA cards.

#include <bit>

#include "lib/core/error.h"
#include "lib/import/codes.h"
#include "lib/import/groups.h"
#include "lib/import/planes.h"

namespace qk {
namespace {

constexpr int kBits = 4;
constexpr int kTileRows = 8;
constexpr int kWordColumns = 32;  // four lanes share them, each with a word of eight codes
constexpr std::string_view kParameters = "scales_and_zeros";

// uint8 [n, k / 2], with even columns in the high nibbles.
void locate_bytes(ImportedMatrix &matrix, const Tensor &weight) {
  weight.require_type({DType::kUInt8});
  const Matrix bytes = weight.matrix(Tensor::kAnySize, Tensor::kAnySize, "[n, k / 2]");
  set_shape(matrix, bytes.rows, 2 * bytes.columns, weight.name);
  matrix.row_bit = tabulate(matrix.n, [&](int64_t row) { return 8 * bytes.index(row, 0); });
  matrix.column_bit = tabulate(matrix.k, [&](int64_t column) {
    return 8 * bytes.index(0, column / 2) + (column % 2 == 0 ? kBits : 0);
  });
}

// int32 [n / 8, k / (16 * inner tiles), lane, inner tiles / 2]. The last tile's rows are padded;
// the parameters may or may not cover the padding.
void locate_tiles(ImportedMatrix &matrix, const Tensor &weight, int64_t n) {
  weight.require_type({DType::kInt32});
  weight.require_shape({ceil_div(n, kTileRows), Tensor::kAnySize, 32, Tensor::kAnySize},
                       concat("[n / 8, k / (16 * inner tiles), 32, inner tiles / 2] with the n = ",
                              n, " of ", kParameters));
  const int64_t lane_words = weight.shape[3];
  require(lane_words == 1 || lane_words == 2 || lane_words == 4,
          "tensor 'weight' has shape[3] = ", lane_words,
          ", but that is half the inner tiles, and must be 1, 2 or 4");
  set_shape(matrix, n, weight.shape[1] * lane_words * kWordColumns, weight.name);

  const auto &stride = weight.strides;
  matrix.row_bit = tabulate(matrix.n, [&](int64_t row) {
    return kStreamWordBits * (row / kTileRows * stride[0] + row % kTileRows * 4 * stride[2]);
  });
  matrix.column_bit = tabulate(matrix.k, [&](int64_t column) {
    const int64_t run = column / kWordColumns;
    const int64_t word =
        run / lane_words * stride[1] + column % 8 / 2 * stride[2] + run % lane_words * stride[3];
    return kStreamWordBits * word + kBits * (column % kWordColumns / 8 + 4 * (column % 2));
  });
}

}  // namespace

ImportedMatrix import_tinygemm(const ImportRequest &request) {
  const TensorSet &tensors = request.tensors;
  tensors.require_names_among({"weight", kParameters, "bias"});
  check_bias(tensors, Tensor::kAnySize);  // callers pad n, but not the bias
  ImportedMatrix matrix;
  matrix.format = fixed_format(request, integer_format(kBits));

  const Tensor &weight = tensors.get("weight");
  const Tensor &given = tensors.get(kParameters);
  given.require_type(kFloatTypes);
  given.require_shape({Tensor::kAnySize, Tensor::kAnySize, 2}, "[groups, n, 2]");
  matrix.codes = static_cast<const uint8_t *>(weight.data);
  matrix.field_bits = kBits;
  if (weight.rank == 4) {
    locate_tiles(matrix, weight, given.shape[1]);
  } else {
    locate_bytes(matrix, weight);
  }

  const int64_t groups = given.shape[0];
  given.require_shape({groups, matrix.n, 2}, "[groups, n, 2]");
  matrix.group_of_column = equal_groups(request.group_size, matrix.k, groups, kParameters);
  const int64_t size = matrix.k / groups;
  require(size >= 32 && size <= 256 && std::has_single_bit(static_cast<uint64_t>(size)), "tensor '",
          kParameters, "' cuts k = ", matrix.k, " into groups of ", size,
          ", but they must have 32, 64, 128 or 256 columns");

  const Tensor pairs = finite_on_host(request, given);
  matrix.scales = {pairs.data, pairs.type, matrix.n, groups, pairs.strides[1], pairs.strides[0]};
  matrix.offsets = matrix.scales;
  matrix.offsets.data = static_cast<char *>(pairs.data) + pairs.strides[2] * size_of(pairs.type);
  return matrix;
}

}  // namespace qk
