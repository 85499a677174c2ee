// The tensors of the plain layout, wherever they lie and however they are typed.
#include <cmath>

#include "tests/support/backends.h"
#include "tests/support/product.h"
#include "tests/support/reference.h"
#include "tests/support/refusal.h"

namespace qk::test {
namespace {

constexpr WeightsSpec kEveryTensor{.n = 21,
                                   .k = 150,
                                   .group_size = 32,
                                   .zeros = Zeros::kInteger,
                                   .offset_type = QK_FLOAT32,
                                   .g_idx = GroupIndex::kShuffled};
enum TensorIndex { kCodes, kScales, kZeros, kOffsets, kGroupIndex };

BACKEND_TEST("any of the tensors may be in device memory, and none is kept", "[plain]") {
  const PlainWeights plain = random_weights(kEveryTensor);
  const HostMatrix *matrices[] = {&plain.codes, &plain.scales, &plain.zeros, &plain.offsets,
                                  &plain.g_idx};
  for (const int on_device : {0b11111, 0b00001, 0b11110, 0b01010}) {
    CAPTURE(on_device);
    PackCall call(plain);
    std::vector<DeviceMatrix> copies;
    for (int i = kCodes; i <= kGroupIndex; ++i) {
      if ((on_device >> i & 1) != 0) {
        call.tensors[i].data = copies.emplace_back(context, *matrices[i], 1).data();
      }
    }
    const OwnedWeights weights = call.run(context);
    for (const DeviceMatrix &source : copies) {
      CHECK(source.download() == source.initial());
      const Bytes junk(source.initial().bytes.size(), kUnwritten);
      copy(context, source.data(), junk.data(), std::ssize(junk));
    }
    CHECK(unpack(weights.get()) == plain);
  }
}

BACKEND_TEST("tensors may have gaps, or lie by columns", "[plain]") {
  for (const int bits : kEveryWidth) {
    const PlainWeights plain =
        random_weights({.n = 21, .k = 150, .bits = bits, .zeros = Zeros::kInteger});
    const HostMatrix codes = converted(transposed(plain.codes), QK_UINT8, 3);
    const HostMatrix scales = converted(plain.scales, QK_FLOAT16, 5);
    const HostMatrix zeros = transposed(plain.zeros);
    PackCall call(plain);
    call.tensors[kCodes] = transposed(codes.tensor("codes"));
    call.tensors[kScales] = scales.tensor("scales");
    call.tensors[kZeros] = transposed(zeros.tensor("zeros"));
    CHECK(unpack(call.run(context).get()) == plain);

    const DeviceMatrix device_codes(context, converted(plain.codes, QK_UINT8, 7));
    call.tensors[kCodes] = device_codes.tensor("codes");
    CHECK(unpack(call.run(context).get()) == plain);
  }
}

BACKEND_TEST("a stride of zero repeats a row", "[plain]") {
  PlainWeights plain = random_weights({.zeros = Zeros::kInteger});
  PackCall call(plain);
  call.tensors[kZeros].strides[1] = 1;
  const OwnedWeights weights = call.run(context);
  plain.zeros.fill([&](int64_t, int64_t group) { return plain.zeros.at(0, group); });
  CHECK(unpack(weights.get()) == plain);
}

BACKEND_TEST("zero points and g_idx may have any of their types", "[plain]") {
  const PlainWeights plain = random_weights(kEveryTensor);
  for (const qk_dtype type : {QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32, QK_INT8, QK_INT32, QK_INT64}) {
    INFO(type_name(type));
    PlainWeights other = plain;
    other.zeros = converted(plain.zeros, type);
    other.g_idx = converted(plain.g_idx, QK_INT64);
    CHECK(unpack(pack(context, other).get()) == plain);
  }
}

BACKEND_TEST("zero points that are not codes move into offsets", "[plain]") {
  for (const double zero : {-3.0, 16.0, 300.0, 7.5}) {
    CAPTURE(zero);
    PlainWeights plain = random_weights({.zeros = Zeros::kFloat});
    plain.zeros.fill([&](int64_t row, int64_t) { return row % 2 == 0 ? 5 : zero; });
    const OwnedWeights weights = pack(context, plain);
    CHECK(format_of(weights.get()).zero_type == QK_UINT8);
    CHECK(format_of(weights.get()).offset_type == QK_FLOAT32);
    check_weights(context, weights.get(), plain);
  }
}

BACKEND_TEST("a single group needs no group size", "[plain]") {
  PlainWeights plain = random_weights({.group_size = QK_PER_CHANNEL});
  for (const int64_t group_size : {int64_t{0}, plain.k(), INT64_MAX}) {
    plain.group_size = group_size;
    CHECK(weights_fault(dequantize(context, pack(context, plain).get()), plain) == "");
  }
}

BACKEND_TEST("a g_idx that says nothing new costs nothing", "[plain]") {
  const PlainWeights plain = random_weights({.k = 300});
  const OwnedWeights weights = pack(context, columns_of(plain, {0, plain.k()}));
  CHECK(block_of(weights.get()).size == block_of(pack(context, plain).get()).size);
  CHECK(unpack(weights.get()) == plain);
}

qk_status try_to_pack(qk_context *context, const PackCall &call) {
  qk_weights *weights = nullptr;
  const qk_status status = qk_pack_weights(context, &call.args, nullptr, &weights);
  CHECK(OwnedWeights(weights) == nullptr);
  return status;
}

BACKEND_TEST("tensors of a wrong type or shape are refused", "[plain][refusal]") {
  const PlainWeights plain = random_weights(kEveryTensor);
  const auto pack_with = [&](TensorIndex index, void (*change)(qk_tensor &)) {
    PackCall call(plain);
    change(call.tensors[index]);
    return try_to_pack(context, call);
  };
  const auto as_int8 = [](qk_tensor &t) { t.dtype = QK_INT8; };
  CHECK_THAT(pack_with(kCodes, as_int8), Refused({"codes", "int8"}));
  CHECK_THAT(pack_with(kScales, as_int8), Refused({"scales", "int8"}));
  CHECK_THAT(pack_with(kOffsets, as_int8), Refused({"offsets", "int8"}));
  CHECK_THAT(pack_with(kGroupIndex, as_int8), Refused({"g_idx", "int8"}));
  CHECK_THAT(pack_with(kZeros, [](qk_tensor &t) { t.dtype = 99; }), Refused({"zeros", "99"}));

  const auto shorter = [](qk_tensor &t) { --t.shape[0]; };
  CHECK_THAT(pack_with(kScales, shorter), Refused({"scales", "20", "21"}));
  CHECK_THAT(pack_with(kZeros, shorter), Refused({"zeros", "20", "21"}));
  CHECK_THAT(pack_with(kOffsets, shorter), Refused({"offsets", "20", "21"}));
  CHECK_THAT(pack_with(kGroupIndex, shorter), Refused({"g_idx", "149", "150"}));

  const auto pack_codes_with = [&](void (*change)(qk_tensor &)) {
    return pack_with(kCodes, change);
  };
  CHECK_THAT(pack_codes_with([](qk_tensor &t) { t.rank = 0; }), Refused({"codes", "shape"}));
  CHECK_THAT(pack_codes_with([](qk_tensor &t) { t.rank = 5; }), Refused({"codes", "rank", "5"}));
  CHECK_THAT(pack_codes_with([](qk_tensor &t) { t.shape[0] = 0; }), Refused({"codes", "shape[0]"}));
  CHECK_THAT(pack_codes_with([](qk_tensor &t) { t.shape[1] = (1 << 27) + 1; }),
             Refused({"codes", "134217729"}));
  CHECK_THAT(pack_codes_with([](qk_tensor &t) { t.strides[0] = -150; }),
             Refused({"codes", "-150"}));
  CHECK_THAT(pack_codes_with([](qk_tensor &t) { t.strides[0] = INT64_MAX; }),
             Refused({"codes", "too large"}));
  CHECK_THAT(pack_codes_with([](qk_tensor &t) { t.data = nullptr; }), Refused({"codes", "NULL"}));
  CHECK_THAT(pack_with(kScales, [](qk_tensor &t) { t.data = static_cast<char *>(t.data) + 1; }),
             Refused({"scales", "aligned"}));

  CHECK_THAT(pack_with(kZeros, [](qk_tensor &t) { t.name = nullptr; }), Refused({"name", "NULL"}));
  CHECK_THAT(pack_with(kZeros, [](qk_tensor &t) { t.name = "qzeros"; }), Refused({"qzeros"}));
  CHECK_THAT(pack_with(kZeros, [](qk_tensor &t) { t.name = "codes"; }),
             Refused({"codes", "twice"}));
  check_weights(context, pack(context, plain).get(), plain);
}

BACKEND_TEST("a missing tensor or a wrong parameter is refused", "[plain][refusal]") {
  const PlainWeights plain = random_weights({});
  const auto pack_with = [&](void (*change)(PackCall &)) {
    PackCall call(plain);
    change(call);
    return try_to_pack(context, call);
  };
  CHECK_THAT(pack_with([](PackCall &c) { c.part.tensor_count = 1; }),
             Refused({"scales", "missing"}));
  CHECK_THAT(pack_with([](PackCall &c) { c.part.tensor_count = -1; }), Refused({"tensors", "-1"}));
  CHECK_THAT(pack_with([](PackCall &c) { c.part.tensors = nullptr; }),
             Refused({"tensors", "NULL"}));
  CHECK_THAT(pack_with([](PackCall &c) { c.args.part_count = 0; }), Refused({"parts", "0"}));
  CHECK_THAT(pack_with([](PackCall &c) { c.args.parts = nullptr; }), Refused({"parts", "NULL"}));
  CHECK_THAT(pack_with([](PackCall &c) { c.args.layout = 0; }), Refused({"layout", "0"}));
  CHECK_THAT(pack_with([](PackCall &c) { c.args.bits = 0; }), Refused({"bits", "0"}));
  CHECK_THAT(pack_with([](PackCall &c) { c.args.bits = 16; }), Refused({"bits", "16"}));
  CHECK_THAT(pack_with([](PackCall &c) { c.args.bits = 7; }),
             Refused({"bits", "7"}, QK_UNSUPPORTED));
  CHECK_THAT(pack_with([](PackCall &c) { c.args.group_size = 0; }), Refused({"group_size", "0"}));
  CHECK_THAT(pack_with([](PackCall &c) { c.args.group_size = -2; }), Refused({"group_size", "-2"}));
  CHECK_THAT(pack_with([](PackCall &c) { c.args.group_size = 64; }), Refused({"scales", "64"}));

  const PackCall call(plain);
  qk_weights *weights = nullptr;
  CHECK_THAT(qk_pack_weights(nullptr, &call.args, nullptr, &weights), Refused({"context", "NULL"}));
  CHECK_THAT(qk_pack_weights(context, nullptr, nullptr, &weights), Refused({"args", "NULL"}));
  CHECK_THAT(qk_pack_weights(context, &call.args, nullptr, nullptr), Refused({"weights is NULL"}));
}

BACKEND_TEST("values that make no weights are refused by position", "[plain][refusal]") {
  WeightsSpec spec = kEveryTensor;
  spec.zeros = Zeros::kFloat;
  const auto pack_with = [&](HostMatrix PlainWeights::*tensor, int64_t column, double value) {
    PlainWeights plain = random_weights(spec);
    (plain.*tensor).set(20, column, value);
    return try_to_pack(context, PackCall(plain));
  };
  CHECK_THAT(pack_with(&PlainWeights::codes, 149, 16), Refused({"codes[20, 149]", "16"}));
  CHECK_THAT(pack_with(&PlainWeights::scales, 4, HUGE_VAL), Refused({"scales[20, 4]", "inf"}));
  CHECK_THAT(pack_with(&PlainWeights::zeros, 0, std::nan("")), Refused({"zeros[20, 0]", "nan"}));
  CHECK_THAT(pack_with(&PlainWeights::offsets, 1, -HUGE_VAL), Refused({"offsets[20, 1]", "-inf"}));
}

}  // namespace
}  // namespace qk::test
