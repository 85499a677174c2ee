// A matrix of any element type on the host. Its conversions share no code with the library's.
#pragma once

#include <qkernels.h>

#include <cstdint>
#include <functional>
#include <vector>

namespace qk::test {

// Memory that nothing has written. As any float type it is a NaN.
inline constexpr uint8_t kUnwritten = 0xFF;

using Bytes = std::vector<uint8_t>;

bool is_unwritten(const uint8_t *bytes, int64_t count);

int64_t element_bytes(qk_dtype type);
const char *type_name(qk_dtype type);

// For QK_FLOAT16 and QK_BFLOAT16. Encoding rounds to nearest, ties to even.
double decode_half(qk_dtype type, uint16_t bits);
uint16_t encode_half(qk_dtype type, double value);

struct HostMatrix {
  qk_dtype type = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;  // between rows, in elements
  Bytes bytes;         // ends with the last element

  explicit operator bool() const { return type != 0; }
  bool operator==(const HostMatrix &) const = default;

  [[nodiscard]] double at(int64_t row, int64_t column) const;
  void set(int64_t row, int64_t column, double value);
  void fill(const std::function<double(int64_t row, int64_t column)> &value_at);

  [[nodiscard]] qk_tensor tensor(const char *name = nullptr) const;
};

// Unwritten, with `gap` more elements between one row and the next.
HostMatrix blank_matrix(qk_dtype type, int64_t rows, int64_t columns, int64_t gap = 0);

HostMatrix constant_matrix(qk_dtype type, int64_t rows, int64_t columns, double value);

// Bell-shaped, with variance 1.
HostMatrix random_matrix(qk_dtype type, int64_t rows, int64_t columns, uint64_t seed,
                         double mean = 0);

// The same values in another type or with another gap.
HostMatrix converted(const HostMatrix &matrix, qk_dtype type, int64_t gap = 0);

struct Range {
  int64_t first = 0;
  int64_t count = 0;
};

HostMatrix cropped(const HostMatrix &matrix, Range rows, Range columns);

HostMatrix transposed(const HostMatrix &matrix);

// The same memory with rows and columns exchanged.
qk_tensor transposed(const qk_tensor &matrix);

}  // namespace qk::test
