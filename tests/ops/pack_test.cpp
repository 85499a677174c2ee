// Fused parts and shards.
#include <deque>

#include "lib/api/handles.h"
#include "tests/support/backends.h"
#include "tests/support/product.h"
#include "tests/support/reference.h"
#include "tests/support/refusal.h"

namespace qk::test {
namespace {

// Arguments that stack several matrices, which must outlive it.
struct FusedCall {
  explicit FusedCall(const std::vector<PlainWeights> &matrices) {
    for (const PlainWeights &plain : matrices) {
      parts.push_back(calls.emplace_back(plain).part);
    }
    args().parts = parts.data();
    args().part_count = static_cast<int32_t>(parts.size());
  }

  qk_pack_args &args() { return calls.front().args; }
  OwnedWeights run(qk_context *context) const { return calls.front().run(context); }

  qk_status status(qk_context *context) {
    qk_weights *weights = nullptr;
    const qk_status result = qk_pack_weights(context, &args(), nullptr, &weights);
    qk_destroy_weights(weights);
    return result;
  }

  std::deque<PackCall> calls;
  std::vector<qk_part> parts;
};

BACKEND_TEST("parts stack by rows, wherever they meet", "[parts]") {
  for (WeightsSpec spec : varied_weights()) {
    spec.n = 75;
    INFO(spec);
    const PlainWeights whole = random_weights(spec);
    const std::vector pieces{rows_of(whole, {0, 5}), rows_of(whole, {5, 1}),
                             rows_of(whole, {6, 26}), rows_of(whole, {32, 43})};
    const OwnedWeights weights = FusedCall(pieces).run(context);
    CHECK(unpack(weights.get()) == unpack(pack(context, whole).get()));
    check_weights(context, weights.get(), whole);
  }
}

BACKEND_TEST("parts may differ in their types and optional tensors", "[parts]") {
  const std::vector pieces{
      random_weights({.n = 20, .seed = 1}),
      random_weights({.n = 20, .scale_type = QK_BFLOAT16, .zeros = Zeros::kInteger, .seed = 2}),
      random_weights({.n = 20, .offset_type = QK_FLOAT16, .seed = 3})};
  const HostMatrix values = dequantize(context, FusedCall(pieces).run(context).get());
  for (int64_t part = 0; part < 3; ++part) {
    CHECK(weights_fault(cropped(values, {20 * part, 20}, {0, 256}), pieces[part]) == "");
  }
}

BACKEND_TEST("a shard is packed straight from the whole tensors", "[parts]") {
  for (WeightsSpec spec : varied_weights()) {
    spec.n = 40;
    spec.k = 400;
    const PlainWeights whole = random_weights(spec);
    const DeviceMatrix device_codes(context, whole.codes);
    for (const auto &[rows, columns] : {std::pair<Range, Range>{{16, 16}, {128, 256}},
                                        {{3, 35}, {37, 301}},
                                        {{39, 1}, {399, 1}}}) {
      INFO(spec);
      CAPTURE(rows.first, columns.first);
      PackCall call(whole);
      if (spec.bits == 8) {
        call.tensors[0].data = device_codes.data();
      }
      call.part.first_row = rows.first;
      call.part.row_count = rows.count;
      call.part.first_column = columns.first;
      call.part.column_count = columns.count;
      check_weights(context, call.run(context).get(), columns_of(rows_of(whole, rows), columns));
    }
  }
}

BACKEND_TEST("a count of zero reaches to the end", "[parts]") {
  const PlainWeights whole = random_weights({});
  PackCall call(whole);
  call.part.first_row = 7;
  call.part.first_column = 100;
  check_weights(context, call.run(context).get(), columns_of(rows_of(whole, {7, 41}), {100, 156}));
}

BACKEND_TEST("shards of several matrices fuse", "[parts]") {
  const std::vector matrices{random_weights({.k = 512, .seed = 1}),
                             random_weights({.k = 512, .seed = 2})};
  FusedCall call(matrices);
  for (int64_t part = 0; part < 2; ++part) {
    call.parts[part].first_row = 24 * part;
    call.parts[part].row_count = 24;
    call.parts[part].first_column = 64 + 128 * part;  // other groups, cut in the same way
    call.parts[part].column_count = 200;
  }
  const HostMatrix values = dequantize(context, call.run(context).get());
  for (int64_t part = 0; part < 2; ++part) {
    const Range rows{24 * part, 24};
    const PlainWeights shard = columns_of(rows_of(matrices[part], rows), {64 + 128 * part, 200});
    CHECK(weights_fault(cropped(values, rows, {0, 200}), shard) == "");
  }
}

BACKEND_TEST("padding grows a shard with activation order by at most a half", "[parts]") {
  constexpr int64_t kShards = 8;
  const PlainWeights whole = random_weights({.n = 1, .k = 28672, .g_idx = GroupIndex::kShuffled});
  const int64_t width = whole.k() / kShards;
  for (int64_t shard = 0; shard < kShards; ++shard) {
    PackCall call(whole);
    call.part.first_column = shard * width;
    call.part.column_count = width;
    const int64_t stored = call.run(context)->weights.packed().format.stored_k;
    CAPTURE(shard, stored);
    CHECK(2 * stored <= 3 * width);
  }
}

BACKEND_TEST("a tall matrix from the host is packed whole", "[parts][heavy]") {
  // Tens of megabytes, so that a backend that moves its source in slices needs several.
  const PlainWeights plain = random_weights({.n = 9001, .k = 8200, .zeros = Zeros::kInteger});
  CHECK(unpack(pack(context, plain).get()) == plain);
}

BACKEND_TEST("parts that cannot share a weight are refused", "[parts][refusal]") {
  const auto fuse_with = [&](const WeightsSpec &second) {
    const std::vector pieces{random_weights({}), random_weights(second)};
    return FusedCall(pieces).status(context);
  };
  CHECK_THAT(fuse_with({.g_idx = GroupIndex::kShuffled}), Refused({"parts[1]", "g_idx"}));
  CHECK_THAT(fuse_with({.k = 255}), Refused({"parts[1]", "255", "256"}));
  CHECK_THAT(fuse_with({.group_size = 64}), Refused({"parts[1]", "scales"}));
  CHECK_THAT(fuse_with({.bits = 8}), Refused({"parts[1]", "codes"}));
}

BACKEND_TEST("ranges outside the matrix are refused", "[parts][refusal]") {
  const std::vector pieces{random_weights({})};
  const auto pack_with = [&](int64_t qk_part::*field, int64_t value) {
    FusedCall call(pieces);
    call.parts[0].first_row = call.parts[0].first_column = 1;
    call.parts[0].*field = value;
    return call.status(context);
  };
  CHECK_THAT(pack_with(&qk_part::first_row, -1), Refused({"first_row", "-1"}));
  CHECK_THAT(pack_with(&qk_part::first_row, 48), Refused({"first_row", "48"}));
  CHECK_THAT(pack_with(&qk_part::row_count, 48), Refused({"row_count", "48"}));
  CHECK_THAT(pack_with(&qk_part::row_count, INT64_MAX), Refused({"row_count"}));
  CHECK_THAT(pack_with(&qk_part::first_column, 256), Refused({"first_column", "256"}));
  CHECK_THAT(pack_with(&qk_part::column_count, -5), Refused({"column_count", "-5"}));
  CHECK_THAT(pack_with(&qk_part::column_count, 256), Refused({"column_count", "256"}));
}

}  // namespace
}  // namespace qk::test
