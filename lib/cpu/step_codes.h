// The codes of one row of a step, and the halves of strips.h that hold them.
//
//   integers    Each half holds as many consecutive codes as fit, the first in its lowest bits. At
//               three bits that is five, and the top bits of the three halves are the last code.
//   codebooks   Halves 0 and 1 are the codes of columns 0..7 and 8..15. Their residuals follow.
#pragma once

#include <array>
#include <cstdint>

#include "lib/cpu/strips.h"

namespace qk::cpu {

// One for each column. With a codebook, only the first of each eight counts: it is their Entry.
using StepCodes = std::array<uint32_t, kStepColumns>;

// For the step that begins at `column`. Threads may write different rows at once.
void write_codes(const Strips &strips, int64_t row, int64_t column, const StepCodes &codes);
StepCodes read_codes(const Strips &strips, int64_t row, int64_t column);

}  // namespace qk::cpu
