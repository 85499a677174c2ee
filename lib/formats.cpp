// Ties each format of the list to its traits and kernels. cmake/formats.cmake writes the list, and
// the tests have a longer one than the library.

#include <algorithm>
#include <array>
#include <iterator>

#include "lib/cpu/kernel_set.h"

#ifdef QK_HAS_CUDA
#include "kernels/format_kernels.h"
#endif

#include "format_list.h"

namespace qk {
namespace {

template <typename... Formats>
struct List {
  static constexpr std::array kTraits = {Formats::kTraits...};

  template <typename Simd>
  static constexpr std::array kCpuKernels = {&cpu::instantiate<Simd, Formats>...};
};

using AllFormats = List<QK_FORMATS>;

}  // namespace

std::span<const FormatTraits> all_formats() { return AllFormats::kTraits; }

template <typename Simd>
const cpu::FormatKernels &cpu::format_kernels(FormatId id) {
  return AllFormats::kCpuKernels<Simd>[static_cast<int>(id)]();
}

template const cpu::FormatKernels &cpu::format_kernels<cpu::Portable>(FormatId);
#ifdef __x86_64__
template const cpu::FormatKernels &cpu::format_kernels<cpu::Avx2>(FormatId);
template const cpu::FormatKernels &cpu::format_kernels<cpu::Avx512>(FormatId);
#endif

#ifdef QK_HAS_CUDA
namespace cuda {
namespace {

template <typename Format>
FormatKernels product_kernels() {
  FormatKernels kernels;
  kernels.gemv = gemv::kernels_for<Format>();
  kernels.mma = mma::kernels_for<Format>();
  kernels.transposed = transposed::mma_kernels_for<Format>();
#ifdef QK_HAS_WGMMA
  kernels.wgmma = wgmma::kernels_for<Format>();
  std::ranges::copy(transposed::wgmma_kernels_for<Format>(),
                    std::back_inserter(kernels.transposed));
#endif
  return kernels;
}

template <typename Format>
FormatKernels kernels_for() {
  FormatKernels kernels;
  if constexpr (requires { typename Format::Products; }) {
    kernels = product_kernels<typename Format::Products>();
  } else {
    kernels = product_kernels<Format>();
  }
  add_weights_kernels<Format>(kernels);
  return kernels;
}

template <typename... Formats>
std::vector<FormatKernels> kernels_by_id() {
  std::vector<FormatKernels> all(all_formats().size());
  ((all[static_cast<int>(id_of<Formats>())] = kernels_for<Formats>()), ...);
  return all;
}

}  // namespace

const FormatKernels *built_kernels(FormatId id) {
  // Never destroyed, since other threads may still multiply while the process exits.
  static const auto &all = *new std::vector(kernels_by_id<QK_CUDA_FORMATS>());
  const FormatKernels &kernels = all[static_cast<int>(id)];
  return kernels.pack != nullptr ? &kernels : nullptr;
}

}  // namespace cuda
#endif

}  // namespace qk
