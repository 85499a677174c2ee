// Looks each code up in shared memory, where every pass has a table.
#pragma once

#include "kernels/formats/decoder.cuh"
#include "kernels/ptx/copy.cuh"
#include "tests/formats/uneven.h"

namespace qk::cuda {

template <typename Half, ColumnOrder kOrder>
class Decoder<Uneven4, Half, kOrder> {
 public:
  static constexpr float kUnit = 1 << kHeadroom<Half>;

  static __device__ void load_tables(const TileLayout & /*layout*/, int thread, int /*threads*/) {
    auto *tables = reinterpret_cast<Half *>(dynamic_shared_memory());
    float rest = Uneven4::value(thread % 16) / kUnit;
    for (int pass = 0; pass < 3 && thread < 16; ++pass) {
      tables[16 * pass + thread] = static_cast<Half>(rest);
      rest -= static_cast<float>(static_cast<Half>(rest));
    }
  }

  template <typename Words>
  [[nodiscard]] __device__ Fragment decode(const Words &stored, int step, int pass) const {
    const uint16_t *table = tables_ + 16 * pass;
    const uint32_t word = Storage<Uneven4>::unfold(stored, step);
    Fragment fragment{};
    for (int slot = 0; slot < 4; ++slot) {
      fragment.pairs[slot] =
          table[word >> 4 * slot & 15] | Pair{table[word >> (16 + 4 * slot) & 15]} << 16;
    }
    return fragment;
  }

 private:
  const uint16_t *tables_ = reinterpret_cast<const uint16_t *>(dynamic_shared_memory());
};

}  // namespace qk::cuda
