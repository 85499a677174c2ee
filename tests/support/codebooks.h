// QuIP#'s codebooks from their definitions. They share no code with the library's tables.
#pragma once

#include <qkernels.h>

#include <cstdint>

namespace qk::test {

inline constexpr qk_codebook kEveryCodebook[] = {QK_CODEBOOK_E8P12, QK_CODEBOOK_E8P12_RVQ3B,
                                                 QK_CODEBOOK_E8P12_RVQ4B};
inline constexpr int kCodeColumns = 8;

int codebook_bits(qk_codebook codebook);

// As the library keeps it, in float32; 0 without a residual.
double usual_residual_scale(qk_codebook codebook);

// `entry` is a 16-bit code, below the residual's code if there is one.
double codebook_value(qk_codebook codebook, double residual_scale, uint32_t entry, int coordinate);

}  // namespace qk::test
