// One family's kernels for one codec. The build compiles this once for each such pair.

#include QK_FAMILY_HEADER

namespace qk::cuda::QK_FAMILY {

template std::vector<Instantiation<Args>> kernels_for<Codec::QK_CODEC>();

}  // namespace qk::cuda::QK_FAMILY
