// qk_hadamard on guarded buffers.

#include "lib/core/hadamard.h"

#include "tests/support/backends.h"
#include "tests/support/quip_layer.h"
#include "tests/support/refusal.h"

namespace qk::test {
namespace {

struct TransformSpec {
  int64_t length = 64;
  int64_t m = 2;
  bool transposed = false;
  qk_dtype x_type = QK_FLOAT32;
  qk_dtype y_type = QK_FLOAT32;
  int64_t gap = 0;    // elements between rows
  int64_t shift = 0;  // and from an aligned address
};

struct TransformCall {
  TransformCall(qk_context *context, const TransformSpec &spec)
      : x(context,
          converted(random_matrix(spec.x_type, spec.m, spec.length, 1), spec.x_type, spec.gap),
          spec.shift),
        y(context, blank_matrix(spec.y_type, spec.m, spec.length, 2 * spec.gap), spec.shift),
        args{.struct_size = sizeof args,
             .x_type = spec.x_type,
             .y_type = spec.y_type,
             .transposed = spec.transposed ? 1 : 0,
             .m = spec.m,
             .length = spec.length,
             .x = x.data(),
             .x_stride = x.initial().stride,
             .y = y.data(),
             .y_stride = y.initial().stride} {}

  DeviceMatrix x;
  DeviceMatrix y;
  qk_hadamard_args args;
};

void check_transform(qk_context *context, const TransformSpec &spec) {
  CAPTURE(spec.length, spec.m, spec.transposed, spec.x_type, spec.y_type, spec.gap, spec.shift);
  const TransformCall call(context, spec);
  ok(qk_hadamard(context, &call.args, nullptr));
  const double error = sampled_error(call.y.download(), [&](int64_t row) {
    return hadamard_of(row_of(call.x.initial(), row), spec.transposed);
  });
  CHECK(error < (spec.y_type == QK_FLOAT32 ? 2e-6 : (spec.y_type == QK_FLOAT16 ? 3e-4 : 2.4e-3)));
}

BACKEND_TEST("every order is transformed, with short pieces and long", "[hadamard]") {
  for (const int order : hadamard::kOrders) {
    for (const int64_t piece : {1, 4, 16, 32, 256}) {
      check_transform(context, {.length = order * piece, .transposed = piece != 4 && piece != 32});
    }
  }
}

BACKEND_TEST("long rows are transformed, alone and among many", "[hadamard]") {
  for (const int64_t length : {512, 2048, 4096, 6144, 8192, 16384, 57344}) {
    check_transform(context, {.length = length, .m = 1});
    check_transform(context,
                    {.length = length, .m = length > 16384 ? 34 : 140, .x_type = QK_FLOAT16});
  }
}

BACKEND_TEST("the longest rows are transformed", "[hadamard][heavy]") {
  check_transform(context, {.length = hadamard::kMaxLength, .m = 1});
  check_transform(context, {.length = 172 << 13, .m = 1, .transposed = true});
}

BACKEND_TEST("a transform takes any types, strides and alignment", "[hadamard]") {
  for (const qk_dtype x_type : {QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32}) {
    for (const qk_dtype y_type : {QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32}) {
      for (const auto &[gap, shift] : {std::pair(8, 0), {3, 0}, {0, 1}}) {
        check_transform(context,
                        {y_type == x_type ? 8192 : 1280, 3, true, x_type, y_type, gap, shift});
      }
    }
  }
}

BACKEND_TEST("a bad transform is refused, and writes nothing", "[hadamard]") {
  const TransformCall call(context, {});
  const auto with = [&](const auto &change) {
    qk_hadamard_args args = call.args;
    change(args);
    return qk_hadamard(context, &args, nullptr);
  };
  CHECK_THAT(with([](auto &args) { args.length = 44; }), Refused({"length is 44", "12, 20, 28"}));
  CHECK_THAT(with([](auto &args) { args.length = -64; }), Refused({"length is -64"}));
  CHECK_THAT(with([](auto &args) { args.m = -1; }), Refused({"m is -1"}));
  CHECK_THAT(with([](auto &args) { args.x_type = 0; }), Refused({"x_type"}));
  CHECK_THAT(with([](auto &args) { args.y_type = QK_INT32; }), Refused({"y_type", "int32"}));
  CHECK_THAT(with([](auto &args) { args.transposed = 2; }), Refused({"transposed is 2"}));
  CHECK_THAT(with([](auto &args) { args.y_stride = 63; }), Refused({"y_stride is 63"}));
  CHECK_THAT(with([](auto &args) { args.x = nullptr; }), Refused({"x is NULL"}));
  CHECK_THAT(with([](auto &args) { args.x = args.y; }), Refused({"y overlaps x"}));
  CHECK_THAT(qk_hadamard(nullptr, &call.args, nullptr), Refused({"context is NULL"}));
  CHECK(with([](auto &args) { args.m = 0; }) == QK_OK);
  CHECK(call.y.download() == call.y.initial());
}

}  // namespace
}  // namespace qk::test
