// AllSpark's W8A16: W = (q - 128 - zeros) * scales, with one scale a row. The plain form holds the
// codes transposed; N32K16 interleaves them in blocks of 32 rows and 16 columns.

#include "lib/core/error.h"
#include "lib/import/codes.h"
#include "lib/import/groups.h"
#include "lib/import/planes.h"

namespace qk {
namespace {

constexpr int kBits = 8;
constexpr int kBlockRows = 32;
constexpr int kBlockColumns = 16;

using PlaceOfRow = int64_t (*)(int64_t row);

Matrix read_qweight(const ImportRequest &request, std::string_view meaning) {
  request.tensors.require_names_among({"qweight", "scales", "zeros", "bias"});
  const Tensor &qweight = request.tensors.get("qweight");
  qweight.require_type({DType::kUInt8});
  return qweight.matrix(Tensor::kAnySize, Tensor::kAnySize, meaning);
}

// From floats [1, n] to [n, 1], in the order of the rows.
Matrix read_plane(const ImportRequest &request, const Tensor &tensor, PlaceOfRow place_of_row,
                  ImportedMatrix &matrix) {
  const Matrix stored = read_floats(request, tensor, 1, matrix.n, "[1, n]");
  const Matrix plane = matrix.allocate(stored.type, matrix.n, 1);
  for (int64_t row = 0; row < matrix.n; ++row) {
    plane.store(row, 0, stored.load(0, place_of_row(row)));
  }
  return plane;
}

// Everything but the codes.
ImportedMatrix import_parameters(const ImportRequest &request, int64_t n, int64_t k,
                                 PlaceOfRow place_of_row) {
  ImportedMatrix matrix;
  matrix.format = fixed_format(request, integer_format(kBits));
  set_shape(matrix, n, k, "qweight");
  matrix.scales = read_plane(request, request.tensors.get("scales"), place_of_row, matrix);
  matrix.group_of_column = equal_groups(request.group_size, k, 1, "scales");
  if (const Tensor *zeros = request.tensors.find("zeros")) {
    const auto element_name = [place_of_row](int64_t row, int64_t /*group*/) {
      return concat("zeros[0, ", place_of_row(row), "]");
    };
    set_zero_points(matrix, {read_plane(request, *zeros, place_of_row, matrix),
                             matrix.traits().default_zero(), element_name});
    drop_middle_zero_points(matrix);
  }
  return matrix;
}

}  // namespace

ImportedMatrix import_allspark(const ImportRequest &request) {
  const Matrix bytes = read_qweight(request, "[k, n]").transposed();
  check_bias(request.tensors, bytes.rows);
  ImportedMatrix matrix =
      import_parameters(request, bytes.rows, bytes.columns, [](int64_t row) { return row; });
  locate_byte_codes(matrix, bytes);
  return matrix;
}

ImportedMatrix import_allspark_n32k16(const ImportRequest &request) {
  const Matrix bytes = read_qweight(request, "[n rounded up to 32, k]");
  require(bytes.rows % kBlockRows == 0 && bytes.columns % kBlockColumns == 0,
          "tensor 'qweight' has the shape [", bytes.rows, ", ", bytes.columns,
          "], but those must be multiples of 32 and 16");
  check_bias(request.tensors, Tensor::kAnySize);
  ImportedMatrix matrix = import_parameters(request, bytes.rows, bytes.columns, [](int64_t row) {
    return row / kBlockRows * kBlockRows + row % 8 * 4 + row % kBlockRows / 8;
  });
  matrix.needs_row_count = true;

  // The bytes are really [n / 4, 4 * k]. A row's term within that long row is below 16, so it never
  // carries into the next row of the tensor, and any strides still give a sum of two terms.
  matrix.codes = static_cast<const uint8_t *>(bytes.data);
  matrix.row_bit = tabulate(matrix.n, [&](int64_t row) {
    const int64_t long_row = row / kBlockRows * 8 + row % 8;
    return 8 * bytes.index(4 * long_row, row % kBlockRows / 8 * 4);
  });
  matrix.column_bit = tabulate(matrix.k, [&](int64_t column) {
    const int64_t place = column / kBlockColumns * 64 + column % 8 / 2 * 16 +
                          column % kBlockColumns / 8 * 2 + column % 2;
    return 8 * bytes.index(place / matrix.k, place % matrix.k);
  });
  return matrix;
}

}  // namespace qk
