// Tables and batches of bags, made on the device, and a kernel that only reads their rows.
#pragma once

#include <cstdint>
#include <vector>

#include "bench/support.h"

namespace qk::bench {

inline constexpr int64_t kTableRows = 10'000'000;

// Fused rows with random codes, scales and biases.
struct Rows {
  Rows(int bits, int dim);

  int bits;
  int dim;
  int row_bytes;
  DeviceMemory memory;
};

enum class Popularity { kUniform, kZipf };

// Enough batches, each with its own indices and offsets, that none finds its rows in the L2 cache
// unless they are popular. Indices are below `rows`, and the last offset is included.
class Batches {
 public:
  Batches(const std::vector<int64_t> &lengths, int row_bytes, Popularity popularity,
          int64_t rows = kTableRows);

  [[nodiscard]] int count() const { return count_; }
  [[nodiscard]] int64_t bags() const { return bags_; }
  [[nodiscard]] int64_t index_count() const { return index_count_; }
  [[nodiscard]] const int64_t *indices(int batch) const {
    return static_cast<const int64_t *>(indices_.get()) + batch * index_count_;
  }
  [[nodiscard]] const int64_t *offsets(int batch) const {
    return static_cast<const int64_t *>(offsets_.get()) + batch * (bags_ + 1);
  }

 private:
  int64_t bags_;
  int64_t index_count_;
  int count_;
  DeviceMemory indices_;
  DeviceMemory offsets_;
};

// Reads the indexed rows. It reads no offsets and writes nothing.
void gather(const Rows &rows, const int64_t *indices, int64_t count, cudaStream_t stream);

}  // namespace qk::bench
