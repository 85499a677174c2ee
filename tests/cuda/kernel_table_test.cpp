// Which kernels a build has. This needs no GPU.

#include "lib/cuda/kernel_table.h"

#include <catch2/catch_test_macros.hpp>

#include "tests/formats/uneven.h"

namespace qk::cuda {
namespace {

#ifdef QK_HAS_WGMMA
constexpr bool kHasWgmma = true;
#else
constexpr bool kHasWgmma = false;
#endif

template <typename Args>
void require_built(const Family<Args> &family, ScaleMode mode, int x_rows) {
  for (const DType type : {DType::kFloat16, DType::kBFloat16}) {
    REQUIRE_NOTHROW(find_kernel(family, {type, mode, x_rows}));
  }
}

TEST_CASE("every variant that can be planned was built", "[planner]") {
  for (int id = 0; id < std::ssize(all_formats()); ++id) {
    const FormatTraits &traits = all_formats()[id];
    const FormatKernels &kernels = kernels_of(FormatId{id});
    CAPTURE(traits.name);
    for (const auto mode : {ScaleMode::kChannel, ScaleMode::kTile, ScaleMode::kGeneral}) {
      if (!traits.scale_modes.has(mode)) {
        continue;
      }
      for (const int x_rows : gemv::x_row_sizes(traits)) {
        require_built(kernels.gemv, mode, x_rows);
      }
      for (const int x_rows : mma::x_row_sizes(traits)) {
        require_built(kernels.mma, mode, x_rows);
      }
      for (const int x_rows : kHasWgmma ? wgmma::x_row_sizes(traits) : std::span<const int>()) {
        require_built(kernels.wgmma, mode, x_rows);
      }
    }
    for (const int x_rows : transposed::x_row_sizes(traits)) {
      if (kHasWgmma || !transposed::uses_wgmma(x_rows)) {
        require_built(kernels.transposed, ScaleMode::kGeneral, x_rows);
      }
    }
  }
}

// Each costs build time, size and loading. docs/architecture.md has the budget.
TEST_CASE("the library has no more product kernels than it should", "[planner]") {
  size_t count = 0;
  for (int index = 0; index < std::ssize(all_formats()); ++index) {
    const bool borrows = all_formats()[index].value_table > 0;
    if (const FormatId id{index}; !borrows && id != id_of<Uneven4>()) {
      const FormatKernels &kernels = kernels_of(id);
      count += kernels.gemv.size() + kernels.mma.size() + kernels.wgmma.size() +
               kernels.transposed.size();
    }
  }
  CHECK(count == (kHasWgmma ? 642 : 280));
}

}  // namespace
}  // namespace qk::cuda
