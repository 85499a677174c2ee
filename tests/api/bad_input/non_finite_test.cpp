// One request's NaN must not reach the others in its batch.
#include <cmath>

#include "tests/support/backends.h"
#include "tests/support/product.h"
#include "tests/support/quantize_call.h"

namespace qk::test {
namespace {

void check_rows_stay_apart(HostMatrix x, const std::function<HostMatrix(const HostMatrix &)> &run) {
  const HostMatrix clean = run(x);
  // In the first column, which a kernel that reads past the row before would meet.
  x.set(1, 0, std::nan(""));
  x.set(3, 0, HUGE_VAL);
  const HostMatrix y = run(x);

  int64_t finite = 0;
  int64_t changed = 0;
  for (int64_t i = 0; i < y.rows; ++i) {
    for (int64_t j = 0; j < y.columns; ++j) {
      if (i == 1 || i == 3) {
        finite += std::isfinite(y.at(i, j));
      } else {
        changed += y.at(i, j) != clean.at(i, j);
      }
    }
  }
  CHECK(finite == 0);
  CHECK(changed == 0);
}

void check_products_of(qk_context *context, const qk_weights *weights) {
  const qk_weights_format format = format_of(weights);
  for (const CallSpec &call :
       in_both_directions({{.m = 4}, {.m = 13}, {.m = 40}, {.m = 5, .x_type = QK_FLOAT32}})) {
    CAPTURE(call);
    check_rows_stay_apart(
        random_matrix(call.x_type, call.m, call.transposed ? format.n : format.k, 1),
        [&](const HostMatrix &x) { return Product(context, weights, call, x).run(); });
  }
}

BACKEND_TEST("a NaN or an infinity in x stays in its row", "[gemm][accuracy]") {
  for (WeightsSpec spec : std::vector<WeightsSpec>{{},
                                                   {.g_idx = GroupIndex::kUnequal},
                                                   {.bits = 3},
                                                   {.bits = 8},
                                                   {.codebook = QK_CODEBOOK_E8P12}}) {
    spec.n = 40;
    spec.k = 200;
    INFO(spec);
    check_products_of(context, pack(context, random_weights(spec)).get());
  }
}

BACKEND_TEST("a NaN or an infinity stays in its row through a layer", "[layer]") {
  const HostMatrix floats = random_matrix(QK_FLOAT16, 48, 256, 1);
  check_products_of(context, quantize_to_layer(context, floats.tensor()).get());
}

BACKEND_TEST("a NaN or an infinity stays in its row through a transform", "[hadamard]") {
  for (const int64_t length : {12, 64, 160}) {
    CAPTURE(length);
    check_rows_stay_apart(random_matrix(QK_FLOAT16, 9, length, 1), [&](const HostMatrix &values) {
      const DeviceMatrix x(context, values);
      const DeviceMatrix y(context, blank_matrix(values.type, values.rows, length));
      auto args = sized<qk_hadamard_args>();
      args.x_type = values.type;
      args.m = values.rows;
      args.length = length;
      args.x = x.data();
      args.y = y.data();
      ok(qk_hadamard(context, &args, nullptr));
      return y.download();
    });
  }
}

}  // namespace
}  // namespace qk::test
