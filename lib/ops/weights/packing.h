// Packing, in steps that a caller with many matrices can take for each in turn: import the parts
// and settle their format, widen it if need be, check the codes, and only then write in place.
#pragma once

#include <cstdint>
#include <vector>

#include "lib/import/importer.h"
#include "lib/ops/weights/grouping.h"
#include "lib/ops/weights/weights.h"

namespace qk {

class Packing {
 public:
  // Checks all but the codes, and takes the narrowest format. The request's placement and declared
  // format are left to the caller. The backend, the job and the tensors must outlive this.
  Packing(Backend &backend, Job &job, const PackRequest &request);

  [[nodiscard]] BlockHeader header() const;

  // Takes the stored columns of a format with irregular groups and a column map, which may have
  // more groups, more padding and shorter spans. Does nothing for any other, or another k.
  void pad_to(const BlockHeader &wanted);

  // Takes a format that the caller has declared. Refuses one that cannot hold the tensors exactly.
  void widen_to(const qk_weights_format &declared);

  void check_codes() const;

  // Whether write() would read some of this memory, which then cannot be its block.
  [[nodiscard]] bool reads(const Matrix &memory) const;

  // Once the codes have been checked, only a failure of the device can leave the block half
  // written.
  void write(char *block) const;

 private:
  // Of FP8's scales among rows. One value for all fits a format in blocks, but does not choose it:
  // such weights are placeholders, and those that replace them may have any scales.
  enum class Sharing { kNone, kBlocks, kAll };

  // The chosen rows and columns of an imported matrix.
  struct Shard {
    ImportedMatrix matrix;
    Range rows;
    Range columns;
    Groups groups;
    CodeSource codes;  // with the next three as its tables
    std::vector<int64_t> row_bit;
    std::vector<int64_t> column_bit;
    std::vector<int64_t> high_column_bit;
  };

  [[nodiscard]] Shard import_shard(const PackRequest &request, const Part &part,
                                   int64_t column_multiple) const;
  void locate_codes();
  void locate_codes(Shard &shard, int64_t first_row) const;
  void make_gated(bool interleaved);
  [[nodiscard]] Sharing find_sharing() const;
  void check_codes(const Shard &shard) const;

  [[nodiscard]] int64_t column_at(int64_t place) const {
    return format_.has_column_map ? stored_.column_map[place] : place;
  }

  Backend &backend_;
  Job &job_;
  std::vector<Shard> shards_;
  StoredColumns stored_;
  WeightFormat format_;
  int64_t groups_ = 0;
  int64_t group_size_ = 0;
  bool interleaves_ = false;
  Sharing sharing_ = Sharing::kNone;
};

}  // namespace qk
