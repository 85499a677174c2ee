// Plain weights as each outside layout stores them. A writer asks what lies at each stored place,
// where an importer asks where each weight lies, so the two share no arithmetic.
#pragma once

#include "tests/import/checkpoint.h"

namespace qk::test {

// From one group a row, with integer zero points. The result's own weights have rounded `zeros`.
Checkpoint write_vecquant(const PlainWeights &plain);

// From integer zero points, or none.
Checkpoint write_gptq(const PlainWeights &plain, qk_zero_rule rule);
Checkpoint write_awq(const PlainWeights &plain);
Checkpoint write_compressed_tensors(const PlainWeights &plain, qk_dtype zero_type = QK_INT32);

// From offsets and no zero points. With 0 inner tiles, in the byte form.
Checkpoint write_tinygemm(const PlainWeights &plain, int inner_tiles);

// From one group a row. Zero points less 128 must fit the type of the scales.
Checkpoint write_allspark(const PlainWeights &plain);
Checkpoint write_allspark_n32k16(const PlainWeights &plain);

inline constexpr qk_layout kIntegerLayouts[] = {
    QK_LAYOUT_VECQUANT,           QK_LAYOUT_GPTQ,     QK_LAYOUT_AWQ,
    QK_LAYOUT_COMPRESSED_TENSORS, QK_LAYOUT_TINYGEMM, QK_LAYOUT_ALLSPARK,
    QK_LAYOUT_ALLSPARK_N32K16};

// So many variants take every width, zero rule and form of a layout.
inline constexpr int kVariants = 12;

// The variant decides the params, k and the groups; the seed decides n and the values.
Checkpoint random_checkpoint(qk_layout layout, int variant, uint64_t seed = 1);

}  // namespace qk::test
