// The ways out of a handle: plain tensors, and floats.
#include "tests/support/backends.h"
#include "tests/support/far_rows.h"
#include "tests/support/reference.h"
#include "tests/support/refusal.h"

namespace qk::test {
namespace {

BACKEND_TEST("unpacking gives back what was packed", "[unpack]") {
  for (const WeightsSpec &spec : varied_weights()) {
    INFO(spec);
    const PlainWeights plain = random_weights(spec);
    const OwnedWeights weights = pack(context, plain);
    const PlainWeights unpacked = unpack(weights.get());
    CHECK(format_of(weights.get()).layout == QK_LAYOUT_PLAIN);
    CHECK(unpacked.codes == plain.codes);
    // Fractions of zero points move to offsets, and empty groups may go.
    if (spec.zeros != Zeros::kFloat && spec.g_idx != GroupIndex::kUnequal) {
      CHECK(unpacked == plain);
    }
    const OwnedWeights again = pack(context, unpacked);
    CHECK(dequantize(context, again.get()) == dequantize(context, weights.get()));
    CHECK(unpack(again.get()) == unpacked);
  }
}

BACKEND_TEST("each tensor unpacks alone, to strided host or device memory", "[unpack]") {
  const PlainWeights plain = random_weights({.n = 21,
                                             .k = 150,
                                             .group_size = 32,
                                             .zeros = Zeros::kInteger,
                                             .offset_type = QK_FLOAT32,
                                             .g_idx = GroupIndex::kShuffled});
  const OwnedWeights weights = pack(context, plain);
  for (const auto &[name, expected] : {std::pair{"codes", plain.codes},
                                       {"scales", plain.scales},
                                       {"zeros", plain.zeros},
                                       {"offsets", plain.offsets}}) {
    INFO(name);
    const HostMatrix on_host = blank_matrix(expected.type, expected.rows, expected.columns, 3);
    const DeviceMatrix on_device(context, on_host, 1);
    const DeviceMatrix by_columns(context,
                                  blank_matrix(expected.type, expected.columns, expected.rows, 2));
    for (const qk_tensor &tensor :
         {on_host.tensor(name), on_device.tensor(name), transposed(by_columns.tensor(name))}) {
      ok(qk_unpack_weights(weights.get(), &tensor, 1, nullptr));
    }
    CHECK(on_host == converted(expected, expected.type, 3));
    CHECK(on_device.download() == on_host);
    CHECK(transposed(by_columns.download()) == expected);
  }
}

BACKEND_TEST("unpacking refuses tensors that do not fit, and writes none", "[unpack][refusal]") {
  const OwnedWeights weights = pack(context, random_weights({}));
  const PlainWeights out = blank_weights(format_of(weights.get()));
  const auto unpack_with = [&](void (*change)(qk_tensor &)) {
    std::vector<qk_tensor> tensors = out.tensors();
    change(tensors[1]);
    return qk_unpack_weights(weights.get(), tensors.data(), 2, nullptr);
  };
  CHECK_THAT(unpack_with([](qk_tensor &t) { t.name = "scale"; }), Refused({"'scale'"}));
  CHECK_THAT(unpack_with([](qk_tensor &t) { t.name = "zeros"; }), Refused({"zeros"}));
  CHECK_THAT(unpack_with([](qk_tensor &t) { t.dtype = QK_BFLOAT16; }),
             Refused({"scales", "bfloat16"}));
  CHECK_THAT(unpack_with([](qk_tensor &t) { t.shape[0] = 47; }), Refused({"scales", "47", "48"}));
  CHECK_THAT(unpack_with([](qk_tensor &t) { t.strides[1] = 1; }), Refused({"scales", "strides"}));
  CHECK_THAT(unpack_with([](qk_tensor &t) { t.data = nullptr; }), Refused({"scales", "NULL"}));
  CHECK_THAT(qk_unpack_weights(weights.get(), nullptr, 1, nullptr), Refused({"tensors"}));
  CHECK_THAT(qk_unpack_weights(nullptr, out.tensors().data(), 2, nullptr), Refused({"weights"}));
  CHECK(out == blank_weights(format_of(weights.get())));
}

BACKEND_TEST("dequantizing computes in float32 and rounds once", "[dequantize]") {
  for (const WeightsSpec &spec : varied_weights()) {
    INFO(spec);
    const PlainWeights plain = random_weights(spec);
    const OwnedWeights weights = pack(context, plain);
    const HostMatrix values = dequantize(context, weights.get());
    CHECK(weights_fault(values, plain) == "");
    for (const qk_dtype type : {QK_FLOAT16, QK_BFLOAT16}) {
      CHECK(dequantize(context, weights.get(), type) == converted(values, type));
    }
  }
}

BACKEND_TEST("dequantizing follows both strides", "[dequantize]") {
  for (const GroupIndex g_idx : {GroupIndex::kNone, GroupIndex::kUnequal}) {
    const OwnedWeights weights = pack(context, random_weights({.n = 21, .k = 150, .g_idx = g_idx}));
    for (const qk_dtype type : {QK_FLOAT16, QK_FLOAT32}) {
      CAPTURE(g_idx, type);
      const HostMatrix expected = dequantize(context, weights.get(), type);
      const DeviceMatrix by_rows(context, blank_matrix(type, 21, 150, 5), 1);
      const DeviceMatrix by_columns(context, blank_matrix(type, 150, 21, 2), 3);
      for (const qk_tensor &out : {by_rows.tensor(), transposed(by_columns.tensor())}) {
        ok(qk_dequantize(weights.get(), &out, nullptr));
      }
      CHECK(converted(by_rows.download(), type) == expected);
      CHECK(transposed(by_columns.download()) == expected);
    }
  }
}

BACKEND_TEST("dequantized rows may lie more than 2^31 elements apart", "[dequantize][heavy]") {
  const OwnedWeights weights = pack(context, random_weights({.n = 2}));
  const HostMatrix blank = blank_matrix(QK_FLOAT16, 2, 256);
  qk_tensor out = blank.tensor();
  out.strides[0] = (int64_t{1} << 31) + 1;
  out.strides[1] = 1;
  const FarRows rows(context, blank, out.strides[0]);
  out.data = rows.data();
  ok(qk_dequantize(weights.get(), &out, nullptr));
  CHECK(rows.download() == dequantize(context, weights.get(), QK_FLOAT16));
}

BACKEND_TEST("dequantizing refuses an output that does not fit", "[dequantize][refusal]") {
  const OwnedWeights weights = pack(context, random_weights({}));
  const DeviceMatrix memory(context, blank_matrix(QK_FLOAT32, 48, 256));
  const auto dequantize_with = [&](void (*change)(qk_tensor &)) {
    qk_tensor out = memory.tensor();
    change(out);
    return qk_dequantize(weights.get(), &out, nullptr);
  };
  CHECK_THAT(dequantize_with([](qk_tensor &t) { t.dtype = QK_INT32; }), Refused({"out", "int32"}));
  CHECK_THAT(dequantize_with([](qk_tensor &t) { t.shape[1] = 255; }), Refused({"255", "256"}));
  CHECK_THAT(dequantize_with([](qk_tensor &t) { t.rank = 1; }), Refused({"out", "shape"}));
  CHECK_THAT(dequantize_with([](qk_tensor &t) { t.strides[0] = t.strides[1] = 1; }),
             Refused({"out", "strides"}));
  CHECK_THAT(qk_dequantize(weights.get(), nullptr, nullptr), Refused({"out", "NULL"}));
  CHECK_THAT(qk_dequantize(nullptr, nullptr, nullptr), Refused({"weights", "NULL"}));
  CHECK(memory.download() == memory.initial());
}

}  // namespace
}  // namespace qk::test
