// What the host and the embedding kernels agree on.
//
// A warp pools a bag, and several share it by columns if its rows are wide. That is too slow for a
// very long bag, and only the device knows which those are. So a long bag is cut into *chunks*,
// counted from its start, of which the last also takes the remainder. Every multiple of the chunk
// length is a *probe* with a warp of its own. Each chunk covers one, whose warp pools the chunk
// into the probe's row of the workspace. A second kernel combines those rows in order.
//
//   probe       0       1       2       3       4       5
//   positions   |-------|-------|-------|-------|-------|----
//   bags        [ ][  ][ ][ chunk ][ chunk ][ last chunk ][ ]
//   workspace                row 2    row 3    row 4
#pragma once

#include <cstdint>

#include "kernels/kernel.h"
#include "lib/core/embedding/bags.h"

namespace qk::cuda::embedding {

inline constexpr int kMaxFeatures = 64;    // of one launch, whose arguments hold them
inline constexpr int kPoolWarps = 4;       // in a CTA
inline constexpr int kResidentWarps = 32;  // on an SM, for the kernels of one width
inline constexpr int kCombineWarps = 8;
inline constexpr int kLookupThreads = 256;
inline constexpr int kWordBytes = 4;  // what a lane reads of a row
inline constexpr int kMinTeamShift = 3;
inline constexpr int kMaxTeamShift = 5;
inline constexpr int kMinTeamLanes = 1 << kMinTeamShift;

inline constexpr int kAnyBits = 0;  // for features that differ in their bits

// While a fault is being written, its record has this kind.
inline constexpr qk_fault_kind kFaultClaimed = -1;

QK_HOST_DEVICE int words_of(const RowFormat &format) {
  return (format.code_bytes() + kWordBytes - 1) / kWordBytes;
}

// Whether codes, scale and bias can all be read as aligned words.
inline bool has_whole_words(const TableView &table) {
  return is_aligned(table.data, kWordBytes) && table.row_stride % kWordBytes == 0 &&
         table.format.code_bytes() % kWordBytes == 0;
}

struct Chunking {
  int32_t probes = 0;      // 0: no bag can be long
  int32_t shift = 0;       // a chunk has 2^shift positions
  int32_t row_floats = 0;  // of the workspace; a multiple of the columns in any word

  [[nodiscard]] QK_HOST_DEVICE int chunks(const Extent &bag) const {
    return static_cast<int>(bag.length() >> shift);
  }
  [[nodiscard]] QK_HOST_DEVICE bool is_long(const Extent &bag) const {
    return probes > 0 && chunks(bag) > 1;
  }
  [[nodiscard]] QK_HOST_DEVICE int first_probe(const Extent &bag) const {
    return static_cast<int>((bag.begin + (int64_t{1} << shift) - 1) >> shift);
  }
};

struct Sharing {
  int32_t max_team_shift = 0;  // at most 2^max_team_shift lanes read one row together
  int32_t warps_shift = 0;     // 2^warps_shift warps share the columns of a bag
  int32_t first_wave = 0;      // about as many tasks as run at once
};

struct Args {
  Bags bags;
  qk_fault *fault;
  float *workspace;
  Chunking chunking;
  Sharing sharing;
  float mean_length;  // of all bags
  int32_t first_bag;  // those of this launch's features
  int32_t end_bag;
  Feature features[kMaxFeatures];
};

struct BagPlace {
  const Feature *feature;
  int y_row;
};

QK_HOST_DEVICE BagPlace place_of(const Args &args, int bag) {
  const auto rows = static_cast<uint32_t>(args.bags.y.rows);
  const auto within = static_cast<uint32_t>(bag - args.first_bag);
  const uint32_t feature = within < rows ? 0 : within / rows;
  return {&args.features[feature], static_cast<int>(within - feature * rows)};
}

// A CTA is (kWarpSize, kPoolWarps). The grid has the warps of every probe, then of every bag.
Kernel<Args> pool_kernel(int bits, bool max, bool whole_words);

// A CTA is (kWarpSize, kCombineWarps), in a grid of any size. It must follow the pool kernel.
Kernel<Args> combine_kernel();

// For bags of one position. A CTA is (lanes for a row, rows). The grid is (rows, any, features).
Kernel<Args> lookup_kernel(bool whole_words);

}  // namespace qk::cuda::embedding
