// Brings codes to the device a slice at a time, so that packing needs little memory beside the
// block.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "lib/core/code_source.h"
#include "lib/cuda/queue.h"

namespace qk::cuda {

// Some rows of a source, and those of its columns whose addresses lie in a range.
struct Slice {
  CodeSource rows;
  int64_t first_column_bit;
  int64_t end_column_bit;
  int64_t first_byte;  // the data that holds them; none if that is on the device already
  int64_t bytes;
};

class Slices {
 public:
  // It allocates all that it will need.
  Slices(const Queue &queue, int64_t stored_k, std::span<const CodeSource> sources);

  [[nodiscard]] std::span<const Slice> all() const { return slices_; }

  // For kernels that are enqueued before the next upload. Its other columns are padding.
  CodeSource upload(const Slice &slice);

 private:
  void cut(const CodeSource &source);
  void add(const CodeSource &rows, int64_t first_column_bit, int64_t end_column_bit);

  const Queue &queue_;
  std::vector<Slice> slices_;
  std::vector<int64_t> chosen_columns_;
  Pool::Buffer data_;
  Pool::Buffer row_bit_;
  Pool::Buffer column_bit_;
};

}  // namespace qk::cuda
