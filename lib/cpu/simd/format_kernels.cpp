// The kernels of a list of formats, for one instruction set. cmake/formats.cmake compiles this for
// each, after the formats' traits, which must not be compiled for one instruction set alone.

#include QK_SIMD_HEADER

namespace qk::cpu {

template <typename Simd, typename Format>
const FormatKernels &instantiate() {
  static const FormatKernels kernels = make_format_kernels<Simd, Format>();
  return kernels;
}

#define QK_INSTANTIATE(Format) template const FormatKernels &instantiate<QK_SIMD, qk::Format>();
QK_EACH_FORMAT(QK_INSTANTIATE)

}  // namespace qk::cpu
