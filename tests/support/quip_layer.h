// Random whole QuIP# layers, and their products and transforms in double precision.
#pragma once

#include <vector>

#include "tests/support/product.h"

namespace qk::test {

// U, or its transpose, times the vector.
std::vector<double> hadamard_of(std::vector<double> vector, bool transposed);

std::vector<double> row_of(const HostMatrix &matrix, int64_t row);

// The norm of the error over that of `expected`, in the first, a middle and the last row. It is NaN
// if any row holds one.
double sampled_error(const HostMatrix &y,
                     const std::function<std::vector<double>(int64_t row)> &expected);

class QuipLayer {
 public:
  QuipLayer(int64_t n, int64_t k, qk_codebook codebook = QK_CODEBOOK_E8P12);

  [[nodiscard]] OwnedWeights pack(qk_context *context) const;

  // After the call has run: whether y is within the bound for its types.
  [[nodiscard]] bool explains(const Product &product) const;

  // x * W^T, or x * W.
  [[nodiscard]] std::vector<double> times(std::vector<double> x, bool transposed) const;

 private:
  qk_codebook codebook_;
  HostMatrix codes_;
  HostMatrix su_;
  HostMatrix sv_;
  HostMatrix fuse_scales_;
};

}  // namespace qk::test
