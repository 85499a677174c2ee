// What becomes of finished float32 accumulators: y = activation(accumulators + bias) + addend,
// rounded once.
#pragma once

#include <cstdint>

#include "lib/core/activation.h"
#include "lib/core/matrix.h"

namespace qk::cuda {

// How y can be written. The first three are for a y of x's 16-bit type, and the first two have no
// activation.
enum class Output : int32_t {
  kPairs,   // its pairs of elements are whole and aligned, and so are those of any addend
  kHalves,  // they are not, and there is no addend
  kGated,   // the weights are gated, the activation is cubic, and there is no addend
  kGeneral,
  kFromTerms,  // likewise, but x has kTermRows rows for each of y
};

// The bias, of which a task names its row, and the addend may have null data.
struct Epilogue {
  Matrix y;
  Matrix bias{};
  Matrix addend{};
  Output output = Output::kGeneral;
  bool is_gated = false;  // neighbouring rows of W give one column of y
  Activation activation{};
};

}  // namespace qk::cuda
