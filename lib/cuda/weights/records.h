// Between Parameters and the records and the table of kernels/formats/tile_layout.h, in host
// memory.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/formats/tile_layout.h"
#include "lib/core/weight_format.h"

namespace qk::cuda {

struct Records {
  std::vector<uint8_t> in_slabs;  // those of each slab in turn, without the codes between
  std::vector<uint8_t> table;

  // All zero.
  explicit Records(const TileLayout &layout);
};

Records write_records(const WeightFormat &format, const Parameters &parameters);

Parameters read_records(const WeightFormat &format, const Records &records);

}  // namespace qk::cuda
