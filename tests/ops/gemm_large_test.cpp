// Offsets beyond 32 bits, reached without filling gigabytes on the host.
#include "tests/support/backends.h"
#include "tests/support/far_rows.h"
#include "tests/support/product.h"
#include "tests/support/reference.h"

namespace qk::test {
namespace {

BACKEND_TEST("rows of x and y may lie more than 2^31 elements apart", "[gemm][heavy]") {
  const PlainWeights plain = random_weights({});
  const OwnedWeights weights = pack(context, plain);
  for (const int64_t m : {3, 17}) {
    for (const int64_t odd : {0, 1}) {
      CAPTURE(m, odd);
      const int64_t stride = (int64_t{1} << 31) / (m - 1) + 8 + odd;
      const HostMatrix x_values = random_matrix(QK_FLOAT16, m, plain.k(), 1);
      const HostMatrix addend = random_matrix(QK_FLOAT16, m, plain.n(), 2);
      const FarRows x(context, x_values, stride);
      const FarRows y(context, addend, stride);

      auto args = sized<qk_gemm_args>();
      args.x_type = QK_FLOAT16;
      args.m = m;
      args.x = x.data();
      args.addend = args.y = y.data();
      args.x_stride = args.y_stride = args.addend_stride = stride;
      ok(qk_gemm(weights.get(), &args, nullptr));
      CHECK(product_fault(y.download(), x_values, plain, {}, addend) == "");
    }
  }
}

CUDA_TEST("weights may have more than 2^31 elements", "[gemm][heavy]") {
  // Each row of codes starts one byte after the row before, so the source is small.
  constexpr int64_t kN = 65536 + 40;
  constexpr int64_t kK = 32768;
  PlainWeights plain = random_weights({.n = kN, .k = 1, .bits = 8, .group_size = QK_PER_CHANNEL});
  plain.codes = {QK_UINT8, kN, kK, 1,
                 random_weights({.n = 1, .k = kN + kK, .bits = 8}).codes.bytes};
  const OwnedWeights weights = pack(context, plain);
  check_product(context, weights.get(), plain, {.m = 4});
  check_product(context, weights.get(), plain, {.m = 17});
}

}  // namespace
}  // namespace qk::test
