// The way back from import_gguf().
#pragma once

#include <cstdint>
#include <vector>

#include "lib/core/weight_format.h"

namespace qk {

// The rows of blocks of weights that have a ggml_type. `codes` are dense [n, k].
std::vector<uint8_t> export_gguf(const WeightFormat &format, const uint8_t *codes,
                                 const Parameters &parameters);

}  // namespace qk
