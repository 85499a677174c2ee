// From a layout's scales, zero points and offsets to the planes of an ImportedMatrix.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "lib/import/importer.h"

namespace qk {

// The same tensor in host memory. Refuses an element that is not finite.
Tensor finite_on_host(const ImportRequest &request, const Tensor &tensor);

// That, for a matrix of floats with the given shape, as in Tensor::matrix.
Matrix read_floats(const ImportRequest &request, const Tensor &tensor, int64_t rows,
                   int64_t columns, std::string_view meaning,
                   std::initializer_list<DType> types = kFloatTypes);

// Checkpoints keep a layer's bias beside its weights. It is checked, and left for qk_gemm.
void check_bias(const TensorSet &tensors, int64_t n);

// Finite zero points of any type, [n, groups] in host memory.
struct ZeroPoints {
  Matrix values;
  int origin = 0;  // the code that a value of 0 stands for
  // For messages, as in "zeros[3, 1]". Only values beyond the codes can be refused.
  std::function<std::string(int64_t row, int64_t group)> element_name = nullptr;
};

// Kernels subtract a whole code, which is exact in 16 bits. So any other zero point z is split into
// the nearest code and a remainder, and scale * (code - z) joins the offset in float32.
void set_zero_points(ImportedMatrix &matrix, const ZeroPoints &zeros);

// Symmetric checkpoints store zero points all the same, and products are faster without them.
void drop_middle_zero_points(ImportedMatrix &matrix);

// The code nearest to a zero point.
int nearest_code(double zero, int bits);

}  // namespace qk
