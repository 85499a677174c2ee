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

// Calls visit(a family of FormatKernels, the variants that the planner may ask of it).
template <typename Visit>
void for_each_family(const FormatTraits &traits, const Visit &visit) {
  const auto variants_of = [](ScaleModes modes, std::span<const int> sizes, bool byte_x = false) {
    std::vector<Variant> variants;
    for (const auto mode : {ScaleMode::kChannel, ScaleMode::kTile, ScaleMode::kGeneral}) {
      for (const int x_rows : modes.has(mode) ? sizes : std::span<const int>()) {
        variants.push_back({DType::kFloat16, mode, x_rows, byte_x});
        variants.push_back({DType::kBFloat16, mode, x_rows, byte_x});
      }
    }
    return variants;
  };
  const ScaleModes modes = traits.scale_modes;
  visit(&FormatKernels::gemv, variants_of(modes, gemv::x_row_sizes(traits)));
  const auto joined = [](std::vector<Variant> first, const std::vector<Variant> &second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
  };
  visit(&FormatKernels::mma, joined(variants_of(modes, mma::x_row_sizes(traits)),
                                    variants_of(mma::byte_x_modes(traits), mma::kByteXRows, true)));
  const auto [channel, tile, general] = traits.byte_x.scale_modes;
  visit(&FormatKernels::wgmma,
        kHasWgmma ? joined(variants_of(modes, wgmma::x_row_sizes(traits)),
                           joined(variants_of({channel, tile}, wgmma::kByteXRows, true),
                                  variants_of({.general = general}, wgmma::kSwappedXRows, true)))
                  : std::vector<Variant>());
  std::vector<Variant> backward = variants_of(transposed::kModes, transposed::x_row_sizes(traits));
  std::erase_if(backward, [](const Variant &variant) {
    return !kHasWgmma && transposed::uses_wgmma(variant.x_rows);
  });
  visit(&FormatKernels::transposed, backward);
}

TEST_CASE("a format that is built has just the variants that can be planned", "[planner]") {
  int built = 0;
  for (int id = 0; id < std::ssize(all_formats()); ++id) {
    if (const FormatKernels *kernels = built_kernels(FormatId{id})) {
      CAPTURE(all_formats()[id].name);
      ++built;
      for_each_family(all_formats()[id], [&](auto family, const std::vector<Variant> &variants) {
        CHECK((kernels->*family).size() == variants.size());
        for (const Variant &variant : variants) {
          REQUIRE_NOTHROW(find_kernel(kernels->*family, variant));
        }
      });
    }
  }
  CHECK(built > 0);
}

// Each costs build time, size and loading. docs/architecture.md has the budget.
TEST_CASE("the library has no more product kernels than it should", "[planner]") {
  size_t count = 0;
  for (int index = 0; index < std::ssize(all_formats()); ++index) {
    const FormatTraits &traits = all_formats()[index];
    if (const bool borrows = traits.value_table > 0;
        !borrows && FormatId{index} != id_of<Uneven4>()) {
      for_each_family(traits, [&](auto, const auto &variants) { count += variants.size(); });
    }
  }
  CHECK(count == (kHasWgmma ? 686 : 284));
}

}  // namespace
}  // namespace qk::cuda
