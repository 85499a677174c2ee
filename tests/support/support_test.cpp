// Every other test trusts these checks, so each is shown to fail.
#include <cmath>

#include "tests/support/backends.h"
#include "tests/support/device_memory.h"
#include "tests/support/reference.h"

namespace qk::test {
namespace {

TEST_CASE("the reference enforces both error bounds", "[support]") {
  // Each output is 129 - 127, out of terms whose magnitudes add up to 256.
  const PlainWeights plain = weights_from_steps(
      32, 256, 4, 1, [](int64_t, int64_t column) { return column < 129 ? 1 : -1; });
  const HostMatrix x = constant_matrix(QK_FLOAT16, 8, 256, 1);
  const auto fault_with = [&](double usual, double last) {
    HostMatrix y = constant_matrix(QK_FLOAT32, 8, 32, usual);
    y.set(7, 31, last);
    return product_fault(y, x, plain);
  };
  CHECK(fault_with(2.001, 2) == "");
  CHECK(fault_with(2.003, 2).starts_with("the norm"));
  CHECK(fault_with(2, 2.6).starts_with("y[7, 31] is 2.6"));
  CHECK(fault_with(2, std::nan("")).starts_with("y[7, 31] is nan"));
}

TEST_CASE("the reference holds float32 to its own bounds, in both directions", "[support]") {
  // Row r of W is r + 1, so the two directions differ although W is square.
  const PlainWeights plain = weights_from_steps(
      2, 2, 4, 1, [](int64_t row, int64_t) { return static_cast<double>(row + 1); });
  const HostMatrix x = constant_matrix(QK_FLOAT32, 1, 2, 1);
  const auto fault_with = [&](double y, bool transposed) {
    return product_fault(constant_matrix(QK_FLOAT32, 1, 2, y), x, plain, {}, {}, transposed);
  };
  CHECK(fault_with(3.00002, true) == "");
  CHECK(fault_with(3.00004, true).starts_with("y[0, 0]"));
  CHECK(fault_with(3, false).starts_with("y[0, 0]"));
}

TEST_CASE("the reference wants ordinary weights exactly", "[support]") {
  const PlainWeights plain = weights_from_steps(2, 3, 4, 0.5, [](int64_t, int64_t) { return -3; });
  HostMatrix values = constant_matrix(QK_FLOAT32, 2, 3, -1.5);
  CHECK(weights_fault(values, plain) == "");
  values.set(1, 2, -1.5 + 0x1p-23);
  CHECK(weights_fault(values, plain).starts_with("W[1, 2]"));
}

TEST_CASE("a write outside a matrix is noticed", "[support][guards]") {
  const OwnedContext context = create_context(QK_DEVICE_CPU);
  for (const int offset : {-1, 3, 7}) {
    const DeviceMatrix matrix(context.get(), blank_matrix(QK_UINT8, 2, 3, 1));
    CHECK_NOTHROW(matrix.download());
    matrix.data()[offset] = 0;
    CHECK_THROWS(matrix.download());
  }
}

}  // namespace
}  // namespace qk::test
