#include "tests/support/host_matrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "tests/support/handles.h"
#include "tests/support/random.h"

namespace qk::test {
namespace {

constexpr int kHalfSign = 0x8000;

struct HalfFormat {
  int fraction_bits;
  int min_exponent;  // of a normal number
  int infinity;
};

HalfFormat half_format(qk_dtype type) {
  return type == QK_FLOAT16 ? HalfFormat{10, -14, 0x7c00} : HalfFormat{7, -126, 0x7f80};
}

template <typename Element>
Element load(const uint8_t *address) {
  Element element;
  std::memcpy(&element, address, sizeof element);
  return element;
}

template <typename Element>
void store(uint8_t *address, Element element) {
  std::memcpy(address, &element, sizeof element);
}

// Through a table: the reference spends much of its time here.
template <qk_dtype Type>
double load_half(const uint8_t *address) {
  static const std::vector<double> values = [] {
    std::vector<double> table(1 << 16);
    for (size_t bits = 0; bits < table.size(); ++bits) {
      table[bits] = decode_half(Type, static_cast<uint16_t>(bits));
    }
    return table;
  }();
  return values[load<uint16_t>(address)];
}

}  // namespace

bool is_unwritten(const uint8_t *bytes, int64_t count) {
  return std::count(bytes, bytes + count, kUnwritten) == count;
}

int64_t element_bytes(qk_dtype type) {
  constexpr int64_t kBytes[] = {0, 2, 2, 4, 1, 1, 4, 8};
  return kBytes[type];
}

const char *type_name(qk_dtype type) {
  constexpr const char *kNames[] = {"none",  "float16", "bfloat16", "float32",
                                    "uint8", "int8",    "int32",    "int64"};
  return kNames[type];
}

double decode_half(qk_dtype type, uint16_t bits) {
  const HalfFormat format = half_format(type);
  const double sign = (bits & kHalfSign) != 0 ? -1 : 1;
  const int magnitude = bits % kHalfSign;
  if (magnitude >= format.infinity) {
    return magnitude == format.infinity ? sign * HUGE_VAL : std::nan("");
  }
  const int binade = std::max((magnitude >> format.fraction_bits) - 1, 0);
  const int steps = magnitude - (binade << format.fraction_bits);
  return sign * std::ldexp(steps, format.min_exponent + binade - format.fraction_bits);
}

uint16_t encode_half(qk_dtype type, double value) {
  const HalfFormat format = half_format(type);
  int magnitude = std::isnan(value) ? kHalfSign - 1 : format.infinity;
  if (std::isfinite(value)) {
    const int exponent = std::max(std::ilogb(value), format.min_exponent);
    const double steps = std::rint(std::ldexp(std::abs(value), format.fraction_bits - exponent));
    const int binade = exponent - format.min_exponent;
    magnitude = std::min((binade << format.fraction_bits) + static_cast<int>(steps), magnitude);
  }
  return static_cast<uint16_t>((std::signbit(value) ? kHalfSign : 0) + magnitude);
}

double HostMatrix::at(int64_t row, int64_t column) const {
  const uint8_t *address = bytes.data() + (row * stride + column) * element_bytes(type);
  switch (type) {
    case QK_UINT8:
      return *address;
    case QK_INT8:
      return load<int8_t>(address);
    case QK_INT32:
      return load<int32_t>(address);
    case QK_INT64:
      return static_cast<double>(load<int64_t>(address));
    case QK_FLOAT32:
      return load<float>(address);
    case QK_FLOAT16:
      return load_half<QK_FLOAT16>(address);
    default:
      return load_half<QK_BFLOAT16>(address);
  }
}

void HostMatrix::set(int64_t row, int64_t column, double value) {
  uint8_t *address = bytes.data() + (row * stride + column) * element_bytes(type);
  switch (type) {
    case QK_UINT8:
      return store(address, static_cast<uint8_t>(value));
    case QK_INT8:
      return store(address, static_cast<int8_t>(value));
    case QK_INT32:
      return store(address, static_cast<int32_t>(value));
    case QK_INT64:
      return store(address, static_cast<int64_t>(value));
    case QK_FLOAT32:
      return store(address, static_cast<float>(value));
    default:
      return store(address, encode_half(type, value));
  }
}

void HostMatrix::fill(const std::function<double(int64_t, int64_t)> &value_at) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      set(row, column, value_at(row, column));
    }
  }
}

qk_tensor HostMatrix::tensor(const char *name) const {
  auto view = sized<qk_tensor>();
  view.dtype = type;
  view.name = name;
  view.data = const_cast<uint8_t *>(bytes.data());
  view.rank = 2;
  view.shape[0] = rows;
  view.shape[1] = columns;
  if (stride != columns) {
    view.strides[0] = stride;
    view.strides[1] = 1;
  }
  return view;
}

HostMatrix blank_matrix(qk_dtype type, int64_t rows, int64_t columns, int64_t gap) {
  const int64_t elements = rows == 0 ? 0 : rows * (columns + gap) - gap;
  return {type, rows, columns, columns + gap, Bytes(elements * element_bytes(type), kUnwritten)};
}

HostMatrix constant_matrix(qk_dtype type, int64_t rows, int64_t columns, double value) {
  HostMatrix matrix = blank_matrix(type, rows, columns);
  matrix.fill([&](int64_t, int64_t) { return value; });
  return matrix;
}

HostMatrix random_matrix(qk_dtype type, int64_t rows, int64_t columns, uint64_t seed, double mean) {
  Random random(seed);
  HostMatrix matrix = blank_matrix(type, rows, columns);
  matrix.fill([&](int64_t, int64_t) { return mean + random.bell(); });
  return matrix;
}

HostMatrix converted(const HostMatrix &matrix, qk_dtype type, int64_t gap) {
  HostMatrix result = blank_matrix(type, matrix.rows, matrix.columns, gap);
  result.fill([&](int64_t row, int64_t column) { return matrix.at(row, column); });
  return result;
}

HostMatrix cropped(const HostMatrix &matrix, Range rows, Range columns) {
  HostMatrix result = blank_matrix(matrix.type, rows.count, columns.count);
  result.fill([&](int64_t row, int64_t column) {
    return matrix.at(rows.first + row, columns.first + column);
  });
  return result;
}

HostMatrix transposed(const HostMatrix &matrix) {
  HostMatrix result = blank_matrix(matrix.type, matrix.columns, matrix.rows);
  result.fill([&](int64_t i, int64_t j) { return matrix.at(j, i); });
  return result;
}

qk_tensor transposed(const qk_tensor &matrix) {
  qk_tensor view = matrix;
  std::swap(view.shape[0], view.shape[1]);
  view.strides[0] = 1;
  view.strides[1] = matrix.strides[0] != 0 ? matrix.strides[0] : matrix.shape[1];
  return view;
}

}  // namespace qk::test
