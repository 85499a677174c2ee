// The Python tests have the golden vectors, the layouts and the shards.
#include "tests/support/experts.h"

#include <cmath>
#include <cstring>

#include "tests/support/backends.h"
#include "tests/support/random.h"
#include "tests/support/refusal.h"

namespace qk::test {
namespace {

void check_calls(qk_context *context, const ExpertsSpec &spec, const std::vector<MoeSpec> &calls) {
  const PlainExperts plain(spec);
  const OwnedExperts experts = plain.pack(context);
  for (const MoeSpec &call : calls) {
    CAPTURE(call.tokens, call.top_k, call.x_type, call.y_type, call.gap, call.flags);
    const Moe moe(context, experts.get(), call);
    const HostMatrix first = moe.run();
    CHECK(moe.fault(plain) == "");
    CHECK((is_brief() || moe.run() == first));
  }
}

qk_fault fault_of(const DeviceBuffer &record) {
  qk_fault fault;
  std::memcpy(&fault, record.download().data(), sizeof fault);
  return fault;
}

BACKEND_TEST("experts of any shape and format give the reference's result", "[experts]") {
  Random random(1);
  for (int round = 0; round < 24; ++round) {
    ExpertsSpec spec{.count = static_cast<int>(random.integer(1, 6)),
                     .hidden = random.pick({24, 64, 100, 200, 320}),
                     .width = random.pick({7, 32, 72, 192}),
                     .matrices = {.bits = random.pick({4, 4, 8, 3}),
                                  .group_size = random.pick({-1, 24, 32, 128}),
                                  .zeros = random.pick({Zeros::kNone, Zeros::kInteger})},
                     .gated = !random.one_in(4),
                     .activation = static_cast<qk_activation>(random.integer(1, 5)),
                     .biases = random.one_in(2),
                     .flags = random.one_in(5) ? uint32_t{QK_EXPERTS_WEIGHT_ON_INPUT} : 0};
    spec.gated |= spec.activation == QK_ACTIVATION_SWIGLU_OAI;
    if (spec.matrices.group_size == 32 && random.one_in(2)) {
      spec.matrices.g_idx = GroupIndex::kShuffled;
    }
    std::vector<MoeSpec> calls;
    for (const int64_t tokens : {int64_t{1}, random.integer(2, is_brief() ? 40 : 150)}) {
      calls.push_back({.tokens = tokens,
                       .top_k = random.pick({1, 2, 3, 9}),
                       .x_type = random.pick({QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32}),
                       .y_type = random.pick<qk_dtype>({0, 0, QK_FLOAT32, QK_BFLOAT16}),
                       .id_type = random.pick({QK_INT32, QK_INT64}),
                       .gap = random.pick({0, 0, 3, 8}),
                       .addend = random.one_in(2),
                       .flags = random.one_in(4) ? uint64_t{QK_MOE_UNSUMMED} : 0,
                       .seed = random.bits()});
    }
    CAPTURE(round);
    check_calls(context, spec, calls);
  }
}

BACKEND_TEST("each expert may have groups of its own sizes", "[experts]") {
  const WeightsSpec matrices{
      .group_size = 32, .zeros = Zeros::kInteger, .g_idx = GroupIndex::kUnequal};
  check_calls(context, {.hidden = 320, .width = 200, .matrices = matrices},
              {{.tokens = 1}, {.tokens = 40}, {.tokens = 9, .x_type = QK_FLOAT32}});
}

BACKEND_TEST("1024 experts take a top k of 32, and more choices than one launch",
             "[experts][heavy]") {
  check_calls(context, {.count = 1024, .hidden = 16, .width = 16},
              {{.tokens = 1, .top_k = 32}, {.tokens = 2100, .top_k = 32}});
}

BACKEND_TEST("an id of -1 is skipped, whatever its token and its weight hold", "[experts]") {
  const PlainExperts plain({.biases = true});
  const OwnedExperts experts = plain.pack(context);
  for (const int64_t tokens : {2, 200}) {
    Moe moe(context, experts.get(), {.tokens = tokens});
    HostMatrix ids = moe.ids.initial();
    HostMatrix x = moe.x.initial();
    HostMatrix weights = moe.weights.initial();
    ids.fill([](int64_t token, int64_t slot) { return token % 2 == 1 && slot == 0 ? 0 : -1; });
    x.fill([&](int64_t token, int64_t i) { return token % 2 == 1 ? x.at(token, i) : NAN; });
    weights.fill([&](int64_t token, int64_t slot) { return ids.at(token, slot) == 0 ? 1 : NAN; });
    moe.args.ids = (moe.ids = {context, ids}).data();
    moe.args.x = (moe.x = {context, x}).data();
    moe.args.weights = (moe.weights = {context, weights}).data();
    CHECK((cropped(moe.run(), {0, 1}, {0, 256}) == constant_matrix(QK_FLOAT16, 1, 256, 0)));
    CHECK(moe.fault(plain) == "");
  }
}

BACKEND_TEST("a bad id or entry of the map is skipped and reported", "[experts]") {
  const PlainExperts plain({});
  const OwnedExperts experts = plain.pack(context);
  HostMatrix places = blank_matrix(QK_INT32, 1, 6);
  places.fill([](int64_t, int64_t id) { return static_cast<double>(id); });
  const DeviceMatrix map(context, places);
  for (const int64_t tokens : {1, 200}) {
    for (const double bad : {5.0, -2.0, 0x1p32}) {
      CAPTURE(tokens, bad);
      Moe moe(context, experts.get(), {.tokens = tokens, .id_type = QK_INT64});
      HostMatrix ids = moe.ids.initial();
      ids.set(tokens - 1, 1, -1);
      moe.args.ids = (moe.ids = {context, ids}).data();
      const HostMatrix skipping = moe.run();

      ids.set(tokens - 1, 1, bad);
      moe.args.ids = (moe.ids = {context, ids}).data();
      moe.y.reset();
      const qk_status status = qk_moe(experts.get(), &moe.args, nullptr);
      CHECK_THAT(status == QK_OK ? qk_synchronize(context, nullptr) : status,
                 Refused({"ids[", "qk_moe"}, QK_BAD_INDEX));
      CHECK((moe.y.download() == skipping));

      const DeviceBuffer record(context, Bytes(sizeof(qk_fault)));
      moe.args.fault = reinterpret_cast<qk_fault *>(record.data());
      moe.args.expert_map = reinterpret_cast<const int32_t *>(map.data());
      moe.args.map_length = 6;
      moe.args.workspace = nullptr;
      moe.args.workspace_size = 0;
      static_cast<void>(moe.run());
      const qk_fault fault = fault_of(record);
      CHECK(fault.kind == (bad == 5 ? QK_FAULT_EXPERT_MAP : QK_FAULT_EXPERT));
      CHECK(fault.position == (bad == 5 ? 5 : 2 * tokens - 1));
      CHECK(fault.value == static_cast<int64_t>(bad));
    }
  }
}

BACKEND_TEST("in a batch-invariant context a token's bits depend on no other",
             "[experts][invariance]") {
  const OwnedContext invariant =
      create_context(info_of(context).device_type, QK_CONTEXT_BATCH_INVARIANT);
  const PlainExperts plain({.count = 3, .hidden = 512, .width = 256, .biases = true});
  const OwnedExperts experts = plain.pack(invariant.get());
  for (const qk_dtype type : {QK_BFLOAT16, QK_FLOAT32}) {
    Moe moe(invariant.get(), experts.get(), {.tokens = 400, .x_type = type});
    const HostMatrix all = moe.run();
    moe.args.workspace = nullptr;
    moe.args.workspace_size = 0;
    for (const int64_t tokens : {1, 2, 13, 100}) {
      CAPTURE(type, tokens);
      moe.args.tokens = tokens;
      moe.y.reset();
      CHECK((cropped(moe.run(), {0, tokens}, {0, 512}) == cropped(all, {0, tokens}, {0, 512})));
    }
  }
}

BACKEND_TEST("declared experts are refused until each has been packed", "[experts]") {
  const PlainExperts plain({.count = 3, .biases = true});
  const OwnedExperts whole = plain.pack(context);
  auto up = sized<qk_weights_format>();
  auto down = sized<qk_weights_format>();
  ok(qk_plan_experts(context, &plain.args, nullptr, &up, &down));
  qk_experts_args args = plain.args;
  args.experts = nullptr;
  args.up_format = &up;
  args.down_format = &down;
  args.flags = QK_EXPERTS_BIASES;
  auto sizes = sized<qk_sizes>();
  ok(qk_query_experts_sizes(context, &args, 9, 2, &sizes));
  CHECK(sizes.block_size == info_of(whole.get()).block_size);
  CHECK(info_of(whole.get()).width == plain.spec.width);
  const DeviceBuffer block(context, sizes.block_size);
  args.block = block.data();
  args.block_size = block.size();
  qk_experts *declared = nullptr;
  ok(qk_pack_experts(context, &args, nullptr, &declared));
  const OwnedExperts owned(declared);

  Moe moe(context, whole.get(), {});
  CHECK(moe.workspace.size() <= sizes.workspace_size);
  const HostMatrix expected = moe.run();
  for (const int index : {2, 0, 2, 1}) {
    CHECK_THAT(qk_moe(declared, &moe.args, nullptr), Refused({"has yet to be packed"}));
    ok(qk_pack_expert(declared, index, &plain.structs[index], nullptr));
  }
  moe.packed = declared;
  moe.y.reset();
  CHECK((moe.run() == expected));
  block.check_guards();

  const OwnedWeights other = pack_into(context, plain.experts[0].down, block);
  CHECK_THAT(qk_moe(declared, &moe.args, nullptr), Refused({"experts is out of date"}));
}

BACKEND_TEST("handles on experts' matrices outlive packing in the same format", "[experts]") {
  PlainExperts older({.count = 3});
  PlainExperts newer({.count = 3, .matrices = {.seed = 20}});
  PlainExperts other({.count = 3, .matrices = {.bits = 2}});
  const DeviceBuffer block(context, info_of(older.pack(context).get()).block_size);
  for (PlainExperts *plain : {&older, &newer, &other}) {
    plain->args.block = block.data();
    plain->args.block_size = block.size();
  }
  const OwnedExperts experts = older.pack(context);
  const auto matrix = [&](int index, qk_projection projection) {
    qk_weights *weights = nullptr;
    ok(qk_get_expert_weights(experts.get(), index, projection, &weights));
    return OwnedWeights(weights);
  };
  const OwnedWeights up = matrix(0, QK_PROJECTION_UP);
  const OwnedWeights down = matrix(2, QK_PROJECTION_DOWN);

  newer.pack(context).reset();
  CHECK((unpack(up.get()).codes == newer.experts[0].up.codes));
  CHECK((unpack(down.get()).codes == newer.experts[2].down.codes));
  other.pack(context).reset();
  CHECK_THROWS(unpack(up.get()));
}

BACKEND_TEST("a handle stays out of date when room is made in its format", "[experts]") {
  PlainExperts older({.count = 3});
  PlainExperts other({.count = 3, .matrices = {.bits = 2}});
  const DeviceBuffer block(context, info_of(older.pack(context).get()).block_size);
  older.args.block = other.args.block = block.data();
  older.args.block_size = other.args.block_size = block.size();
  auto up = sized<qk_weights_format>();
  auto down = sized<qk_weights_format>();
  ok(qk_plan_experts(context, &older.args, nullptr, &up, &down));
  const OwnedExperts experts = older.pack(context);
  const Moe moe(context, experts.get(), {});
  other.pack(context).reset();

  older.args.experts = nullptr;
  older.args.up_format = &up;
  older.args.down_format = &down;
  const OwnedExperts room = older.pack(context);
  CHECK_THAT(qk_moe(experts.get(), &moe.args, nullptr), Refused({"experts is out of date"}));
}

}  // namespace
}  // namespace qk::test
