// One format's kernels for one instruction set. cmake/formats.cmake compiles this for each pair.

#include QK_TRAITS_HEADER
// After the traits, which must not be compiled for one instruction set alone.
#include QK_SIMD_HEADER

namespace qk::cpu {

template <typename Simd, typename Format>
const FormatKernels &instantiate() {
  return kFormatKernels<Simd, Format>;
}

template const FormatKernels &instantiate<QK_SIMD, QK_FORMAT>();

}  // namespace qk::cpu
