// AutoAWQ's "gemm" version: W = scales * (q - z). A word of qweight or qzeros holds eight rows of
// W, in the order 0, 2, 4, 6, 1, 3, 5, 7.

#include "lib/core/error.h"
#include "lib/import/codes.h"
#include "lib/import/groups.h"
#include "lib/import/planes.h"

namespace qk {
namespace {

constexpr int kBits = 4;
constexpr int kRowsPerWord = kStreamWordBits / kBits;

int64_t shift_of_row(int64_t row) { return kBits * (row % kRowsPerWord / 2 + 4 * (row % 2)); }

void read_zero_points(const ImportRequest &request, ImportedMatrix &matrix) {
  const int64_t groups = matrix.scales.columns;
  const Tensor &qzeros = request.tensors.get("qzeros");
  qzeros.require_type({DType::kInt32});
  const Matrix stored =
      request.on_host(qzeros.matrix(groups, matrix.n / kRowsPerWord, "[groups, n / 8]"));
  const auto *words = static_cast<const uint32_t *>(stored.data);

  matrix.zeros = matrix.allocate(DType::kUInt8, groups, matrix.n).transposed();
  auto *zero = static_cast<uint8_t *>(matrix.zeros.data);
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t column = 0; column < stored.columns; ++column) {
      const uint32_t word = words[stored.index(group, column)];
      for (int row = 0; row < kRowsPerWord; ++row) {
        *zero++ = word >> shift_of_row(row) & 0xF;
      }
    }
  }
}

}  // namespace

ImportedMatrix import_awq(const ImportRequest &request) {
  const TensorSet &tensors = request.tensors;
  tensors.require_names_among({"qweight", "qzeros", "scales", "bias"});
  ImportedMatrix matrix;
  matrix.format = fixed_format(request, integer_format(kBits));

  const Tensor &qweight = tensors.get("qweight");
  qweight.require_type({DType::kInt32});
  const Matrix words = qweight.matrix(Tensor::kAnySize, Tensor::kAnySize, "[k, n / 8]");
  set_shape(matrix, words.columns * kRowsPerWord, words.rows, qweight.name);
  check_bias(tensors, matrix.n);

  matrix.scales = read_floats(request, tensors.get("scales"), Tensor::kAnySize, matrix.n,
                              concat("[groups, n] with n = ", matrix.n))
                      .transposed();
  matrix.group_of_column =
      stated_or_equal_groups(request.group_size, matrix.k, matrix.scales.columns, "scales");
  read_zero_points(request, matrix);
  drop_middle_zero_points(matrix);

  matrix.codes = static_cast<const uint8_t *>(words.data);
  matrix.field_bits = kBits;
  matrix.row_bit = tabulate(matrix.n, [&](int64_t row) {
    return kStreamWordBits * words.index(0, row / kRowsPerWord) + shift_of_row(row);
  });
  matrix.column_bit =
      tabulate(matrix.k, [&](int64_t column) { return kStreamWordBits * words.index(column, 0); });
  return matrix;
}

}  // namespace qk
