// GPTQ's zero points, which the reader of checkpoints also holds against their config.
#pragma once

#include <qkernels.h>

#include "lib/core/matrix.h"

namespace qk {

// Fills `zeros`, uint8 [n, groups] with no gaps, from qzeros in host memory.
void read_gptq_zero_points(const Matrix &stored, int bits, qk_zero_rule rule, const Matrix &zeros);

}  // namespace qk
