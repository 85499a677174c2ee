// A block is all there is of packed weights, and holds no pointers:
//
//   header | the backend's payload | group of each span (int32) | column map (int32, optional)
//          | a whole layer's scales (float32, optional)
#pragma once

#include <qkernels.h>

#include <array>
#include <cstdint>

#include "lib/core/backend.h"
#include "lib/core/weight_format.h"

namespace qk {

struct BlockHeader {
  std::array<char, 8> magic{};
  std::array<uint8_t, 20> build_id{};
  qk_device_type device_type = 0;
  WeightFormat format;
  int64_t groups = 0;  // these two as in qk_weights_format
  int64_t group_size = 0;
  uint64_t checksum = 0;  // of the fields above, which every address is computed from

  bool operator==(const BlockHeader &) const = default;
};

BlockHeader make_header(const Backend &backend, const WeightFormat &format, int64_t groups,
                        int64_t group_size);

// Refuses a header that this build did not write for this type of device.
void require_own_header(const Backend &backend, const BlockHeader &header);

// Byte offsets from the start of the block.
struct BlockSections {
  int64_t payload;
  int64_t group_of_span;
  int64_t column_map;
  int64_t layer_scales;
  int64_t end;
};

BlockSections block_sections(const Backend &backend, const WeightFormat &format);

// Where the caller wants a block: in its own memory or, with a null address, in the library's.
struct Placement {
  void *block = nullptr;
  int64_t size = 0;
  bool early_reads = false;
};

// Refuses a caller's block that is misaligned, too small or out of the device's reach.
void require_usable(const Backend &backend, const Placement &placement, int64_t bytes);

}  // namespace qk
