// The sizes of blocks and workspaces, and the caller's own workspace.
#include <algorithm>

#include "tests/support/backends.h"
#include "tests/support/product.h"
#include "tests/support/random.h"
#include "tests/support/refusal.h"

namespace qk::test {
namespace {

// What a caller knows before packing.
qk_weights_format format_for(const PlainWeights &plain) {
  auto format = sized<qk_weights_format>();
  format.bits = plain.bits;
  format.n = plain.n();
  format.k = plain.k();
  format.group_size = plain.group_size;
  format.groups = plain.scales.columns;
  format.scale_type = plain.scales.type;
  format.zero_type = plain.zeros.type;
  format.offset_type = plain.offsets.type;
  return format;
}

int64_t largest_workspace(const qk_weights *weights, int64_t max_m) {
  int64_t largest = 0;
  auto args = sized<qk_gemm_args>();
  const qk_weights_format format = format_of(weights);
  for (args.m = max_m; args.m > 0; args.m = args.m <= 40 ? args.m - 1 : args.m * 7 / 8) {
    for (const bool transposed : {false, true}) {
      for (const qk_dtype x_type : {QK_FLOAT16, QK_FLOAT32}) {
        for (const int64_t gap : {0, 1}) {
          args.flags = transposed ? QK_GEMM_TRANSPOSED : 0;
          args.x_type = x_type;
          args.x_stride = (transposed ? format.n : format.k) + gap;
          largest = std::max(largest, plan_of(weights, args).workspace_size);
        }
      }
    }
  }
  return largest;
}

void check_bounds(qk_context *context, const qk_weights_format &format, const qk_weights *weights) {
  for (const int64_t max_m : {1, 16, 17, 300, INT32_MAX}) {
    CAPTURE(max_m);
    const qk_sizes sizes = sizes_for(context, format, max_m);
    CHECK(256 % sizes.alignment == 0);
    CHECK(sizes.block_size >= block_of(weights).size);
    CHECK(sizes.workspace_size >= largest_workspace(weights, max_m));
  }
}

BACKEND_TEST("size queries are upper bounds", "[sizes]") {
  Random random(1);
  for (WeightsSpec spec : varied_weights()) {
    for (int round = 0; round < 4; ++round) {
      INFO(spec);
      const PlainWeights plain = random_weights(spec);
      const OwnedWeights weights = pack(context, plain);
      check_bounds(context, format_for(plain), weights.get());
      check_bounds(context, format_of(weights.get()), weights.get());
      spec.n = random.integer(1, 100);
      spec.k = random.integer(1, 2000);
      spec.group_size = random.pick<int64_t>({1, 17, 48, 128, 129, 4096});
    }
  }
}

BACKEND_TEST("size queries cover a shard that begins inside a group", "[sizes]") {
  const PlainWeights plain = random_weights({.k = 1024});
  PackCall call(plain);
  call.part.first_column = 127;
  call.part.column_count = 258;
  qk_weights_format format = format_for(plain);
  format.k = 258;
  format.group_size = 0;
  format.groups = 4;
  check_bounds(context, format, call.run(context).get());
}

BACKEND_TEST("size queries cover integer zero points that are not codes", "[sizes]") {
  for (const qk_dtype type : {QK_INT8, QK_INT32, QK_INT64}) {
    PlainWeights plain = random_weights({.n = 256});
    plain.zeros = constant_matrix(type, 256, 2, -1);
    check_bounds(context, format_for(plain), pack(context, plain).get());
  }
}

BACKEND_TEST("ordinary weights take little more than their codes and scales", "[sizes]") {
  for (const int bits : kEveryWidth) {
    qk_weights_format format = format_for(random_weights({.bits = bits}));
    format.n = format.k = 4096;
    const int64_t tensor_bytes = format.n * (format.k * bits / 8 + format.k / 128 * 2);
    CHECK(sizes_for(context, format, 1).block_size <= tensor_bytes * 103 / 100);
  }
}

BACKEND_TEST("size queries refuse impossible formats", "[sizes][refusal]") {
  const qk_weights_format good = format_for(random_weights({.g_idx = GroupIndex::kShuffled}));
  auto sizes = sized<qk_sizes>();
  const auto query_with = [&](auto field, int value) {
    qk_weights_format format = good;
    format.*field = value;
    return qk_query_sizes(context, &format, 1, &sizes);
  };
  CHECK_THAT(query_with(&qk_weights_format::n, 0), Refused({"n is 0"}));
  CHECK_THAT(query_with(&qk_weights_format::k, (1 << 27) + 1), Refused({"k is 134217729"}));
  CHECK_THAT(query_with(&qk_weights_format::bits, 9), Refused({"bits", "9"}));
  CHECK_THAT(query_with(&qk_weights_format::group_size, -7), Refused({"group_size", "-7"}));
  CHECK_THAT(query_with(&qk_weights_format::groups, 0), Refused({"groups is 0"}));
  CHECK_THAT(query_with(&qk_weights_format::scale_type, 0), Refused({"scale_type"}));
  CHECK_THAT(query_with(&qk_weights_format::zero_type, 99), Refused({"zero_type", "99"}));
  CHECK_THAT(query_with(&qk_weights_format::offset_type, QK_INT8),
             Refused({"offset_type", "int8"}));
  CHECK_THAT(qk_query_sizes(context, &good, -1, &sizes), Refused({"max_m", "-1"}));
  CHECK_THAT(qk_query_sizes(nullptr, &good, 1, &sizes), Refused({"context", "NULL"}));
  CHECK_THAT(qk_query_sizes(context, nullptr, 1, &sizes), Refused({"format", "NULL"}));
  CHECK_THAT(qk_query_sizes(context, &good, 1, nullptr), Refused({"sizes is NULL"}));
  CHECK(sizes.block_size == 0);
}

BACKEND_TEST("the caller's workspace gives the same bits, whatever it holds", "[workspace]") {
  for (const GroupIndex g_idx : {GroupIndex::kNone, GroupIndex::kUnequal}) {
    const PlainWeights plain = random_weights({.k = 300, .g_idx = g_idx});
    const OwnedWeights weights = pack(context, plain);
    for (const int64_t m : {1, 16, 50}) {
      CAPTURE(g_idx, m);
      const HostMatrix from_pool = Product(context, weights.get(), {.m = m, .x_shift = 1}).run();
      Product product(context, weights.get(), {.m = m, .x_shift = 1, .own_workspace = true});
      CHECK(product.run() == from_pool);
      product.workspace.upload(Bytes(product.workspace.size(), 0x3C));
      CHECK(product.run() == from_pool);
      CHECK(product.fault(plain) == "");

      if (product.args.workspace_size > 0) {
        product.reset();
        --product.args.workspace_size;
        CHECK_THAT(qk_gemm(weights.get(), &product.args, nullptr), Refused({"workspace"}));
        CHECK(product.y.download() == product.y.initial());
      }
    }
  }
}

BACKEND_TEST("a plan needs no buffers, and an ordinary call needs no workspace", "[workspace]") {
  const bool on_gpu = info_of(context).device_type == QK_DEVICE_CUDA;
  for (const int64_t group_size : {int{QK_PER_CHANNEL}, 32, 96, 128}) {
    const OwnedWeights weights =
        pack(context, random_weights({.k = 1000, .group_size = group_size}));
    auto args = sized<qk_gemm_args>();
    args.x_type = QK_BFLOAT16;
    for (const int64_t m : {1, 16, 17, 1000}) {
      CAPTURE(group_size, m);
      args.m = m;
      const qk_gemm_plan plan = plan_of(weights.get(), args);
      CHECK(plan.workspace_size == 0);
      CHECK((plan.launches > 0) == on_gpu);
      CHECK(plan.kernel[0] != '\0');
    }
  }
}

}  // namespace
}  // namespace qk::test
