#include "lib/import/planes.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "lib/core/error.h"

namespace qk {
namespace {

// Whether none of these floats has every bit of `exponent` set. It has no branch, to vectorize.
template <typename Bits>
bool are_finite(const void *data, int64_t count, Bits exponent) {
  Bits greatest = 0;
  for (int64_t i = 0; i < count; ++i) {
    Bits bits = 0;
    std::memcpy(&bits, static_cast<const Bits *>(data) + i, sizeof bits);
    greatest = std::max<Bits>(greatest, bits & exponent);
  }
  return greatest != exponent;
}

bool are_finite(const Tensor &tensor, int64_t first, int64_t count) {
  const void *data = static_cast<const char *>(tensor.data) + first * size_of(tensor.type);
  switch (tensor.type) {
    case DType::kFloat32:
      return are_finite<int32_t>(data, count, 0x7f800000);
    case DType::kFloat16:
      return are_finite<int16_t>(data, count, 0x7c00);
    case DType::kBFloat16:
      return are_finite<int16_t>(data, count, 0x7f80);
    default:
      return are_finite<uint8_t>(data, count, tensor.type == DType::kFloat8E4M3 ? 0x7f : 0xff);
  }
}

// Visits the elements in the order of their indices, below those that `index` holds before `axis`.
void require_finite(const Tensor &tensor, std::array<int64_t, Tensor::kMaxRank> &index, int axis,
                    int64_t first) {
  const bool is_last = axis + 1 >= std::min(tensor.rank, Tensor::kMaxRank);
  const int64_t size = tensor.rank == 0 ? 1 : tensor.shape[axis];
  if (is_last && tensor.strides[axis] == 1 && are_finite(tensor, first, size)) {
    return;
  }
  for (int64_t i = 0; i < size; ++i) {
    index[axis] = i;
    const int64_t at = first + i * tensor.strides[axis];
    if (!is_last) {
      require_finite(tensor, index, axis + 1, at);
    } else if (const float value = load_entry(tensor.data, tensor.type, at);
               !std::isfinite(value)) {
      std::string place;
      for (int shown = 0; shown < tensor.rank; ++shown) {
        place += concat(shown == 0 ? "[" : ", ", index[shown], shown == axis ? "]" : "");
      }
      fail(QK_INVALID_ARGUMENT, tensor.name, place, " is ", value, ", but must be finite");
    }
  }
}

// False also for tensors with gaps, which are read row by row.
bool is_plainly_finite(const Tensor &tensor, int64_t extent) {
  const double elements = std::accumulate(tensor.shape.begin(), tensor.shape.begin() + tensor.rank,
                                          1.0, std::multiplies<double>());
  return static_cast<double>(extent) <= elements && are_finite(tensor, 0, extent);
}

bool are_codes(const ZeroPoints &zeros, int bits) {
  const Matrix &values = zeros.values;
  if (values.type != DType::kUInt8 || zeros.origin != 0 || !values.is_dense()) {
    return false;
  }
  const auto *first = static_cast<const uint8_t *>(values.data);
  return std::accumulate(first, first + values.extent_bytes(), 0, std::bit_or()) >> bits == 0;
}

// A float32 copy of the matrix's offsets, which are 0 if it has none.
Matrix widened_offsets(ImportedMatrix &matrix) {
  const Matrix wide = matrix.allocate(DType::kFloat32, matrix.n, matrix.scales.columns);
  for (int64_t row = 0; matrix.offsets.data != nullptr && row < wide.rows; ++row) {
    for (int64_t group = 0; group < wide.columns; ++group) {
      wide.store(row, group, matrix.offsets.load(row, group));
    }
  }
  return wide;
}

}  // namespace

Tensor finite_on_host(const ImportRequest &request, const Tensor &tensor) {
  int64_t extent = 1;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    extent += (tensor.shape[axis] - 1) * tensor.strides[axis];
  }
  Tensor readable = tensor;
  readable.data = request.on_host(dense_matrix(tensor.data, tensor.type, 1, extent)).data;
  if ((is_float(tensor.type) || is_float8(tensor.type)) && !is_plainly_finite(readable, extent)) {
    std::array<int64_t, Tensor::kMaxRank> index{};
    require_finite(readable, index, 0, 0);
  }
  return readable;
}

Matrix read_floats(const ImportRequest &request, const Tensor &tensor, int64_t rows,
                   int64_t columns, std::string_view meaning, std::initializer_list<DType> types) {
  tensor.require_type(types);
  Matrix matrix = tensor.matrix(rows, columns, meaning);
  matrix.data = finite_on_host(request, tensor).data;
  return matrix;
}

void check_bias(const TensorSet &tensors, int64_t n) {
  if (const Tensor *bias = tensors.find("bias")) {
    bias->require_type(kFloatTypes);
    bias->require_shape({n}, "[n]");
  }
}

void set_zero_points(ImportedMatrix &matrix, const ZeroPoints &zeros) {
  const Matrix &values = zeros.values;
  if (are_codes(zeros, matrix.traits().bits)) {
    matrix.zeros = values;
    return;
  }
  matrix.zeros = matrix.allocate(DType::kUInt8, values.rows, values.columns);
  auto *codes = static_cast<uint8_t *>(matrix.zeros.data);
  bool widened = false;
  for (int64_t row = 0; row < values.rows; ++row) {
    for (int64_t group = 0; group < values.columns; ++group) {
      const double value = load_number(values.data, values.type, values.index(row, group));
      const int code = nearest_code(value + zeros.origin, matrix.traits().bits);
      *codes++ = static_cast<uint8_t>(code);
      const double remainder = code - zeros.origin - value;
      if (remainder == 0) {
        continue;
      }
      if (!widened) {
        matrix.offsets = widened_offsets(matrix);
        widened = true;
      }
      const double scale = matrix.scales.load(row, group);
      const auto offset = static_cast<float>(matrix.offsets.load(row, group) + scale * remainder);
      if (!std::isfinite(offset)) {
        fail(QK_INVALID_ARGUMENT, zeros.element_name(row, group), " is ", value,
             ", which with its scale of ", scale, " gives weights too large for float32");
      }
      matrix.offsets.store(row, group, offset);
    }
  }
}

void drop_middle_zero_points(ImportedMatrix &matrix) {
  const auto *codes = static_cast<const uint8_t *>(matrix.zeros.data);
  if (codes[0] == matrix.traits().default_zero() &&
      std::equal(codes + 1, codes + matrix.zeros.extent_bytes(), codes)) {
    matrix.zeros = {};
  }
}

int nearest_code(double zero, int bits) {
  return static_cast<int>(std::lround(std::clamp<double>(zero, 0, (1 << bits) - 1)));
}

}  // namespace qk
