// Between Parameters and the records of kernels/tile_layout.h, in host memory.
#pragma once

#include <cstdint>
#include <vector>

#include "lib/core/weight_format.h"

namespace qk::cuda {

// The payload's bytes from TileLayout::records_begin to its end.
std::vector<uint8_t> write_records(const WeightFormat &format, const Parameters &parameters);

Parameters read_records(const WeightFormat &format, const uint8_t *records);

}  // namespace qk::cuda
