// The tensors that make a whole layer of QuIP#'s matrix.
#pragma once

#include <cstdint>
#include <vector>

#include "lib/import/importer.h"

namespace qk {

// The floats of LayerScales, or none if the tensors are those of a bare matrix.
std::vector<float> read_layer_scales(const ImportRequest &request, int64_t n, int64_t k);

// A scalar as a vector of one element. Other tensors stay as they are.
Tensor as_vector(Tensor tensor);

}  // namespace qk
