// qk_pack_experts, qk_pack_expert and qk_moe, on experts of every layout.

#include "tests/fuzz/checks.h"
#include "tests/fuzz/layouts.h"

namespace qk::fuzz {
namespace {

// Up has any layout. Down is plain, since its shape follows from up's.
struct Layer {
  Scheme scheme;
  int64_t rows = 0;  // of up
  bool gated = false;
  bool biases = false;

  [[nodiscard]] int64_t width() const { return gated ? rows / 2 : rows; }
};

const qk_tensor *choose_bias(Arena &arena, const char *name, int64_t length) {
  Choices &choices = arena.choices;
  const Values noise = [&](int64_t) { return choices.noise(); };
  return choices.coin() ? arena.place(arena.input(name, choices.float_type(), {length}, noise))
                        : nullptr;
}

qk_expert choose_expert(Arena &arena, const Layer &layer, const StoredMatrix &matrix) {
  Choices &choices = arena.choices;
  const int64_t hidden = layer.scheme.k;
  qk_pack_args up = layer.scheme.args;
  up.parts = arena.place(whole_part(arena, matrix));
  up.part_count = 1;
  up.flags = layer.gated ? QK_WEIGHTS_GATED : 0;

  const Values noise = [&](int64_t) { return choices.noise() / 512; };
  const StoredMatrix plain{hidden,
                           {arena.random_bits("codes", QK_UINT8, {hidden, layer.width()}),
                            arena.input("scales", QK_FLOAT32, {hidden, 1}, noise)}};
  auto down = choices.sized<qk_pack_args>();
  down.layout = QK_LAYOUT_PLAIN;
  down.parts = arena.place(whole_part(arena, plain));
  down.part_count = 1;
  down.bits = choices.number(8);

  auto expert = test::sized<qk_expert>();
  expert.flags =
      choices.number<uint32_t>(layer.gated && choices.coin() ? QK_EXPERT_INTERLEAVED : 0);
  expert.up = arena.place(up);
  expert.down = arena.place(down);
  if (layer.biases) {
    expert.gate_bias = layer.gated ? choose_bias(arena, "gate_bias", layer.width()) : nullptr;
    expert.up_bias = choose_bias(arena, "up_bias", layer.width());
    expert.down_bias = choose_bias(arena, "down_bias", hidden);
  }
  return expert;
}

void route(Arena &arena, const qk_experts *experts, int count, int64_t hidden) {
  Choices &choices = arena.choices;
  auto args = choices.sized<qk_moe_args>();
  args.x_type = choices.number(choices.float_type());
  args.y_type = choices.number<qk_dtype>(QK_FLOAT32);  // a product of sums may pass float16's range
  args.weight_type = choices.number(choices.float_type());
  args.id_type = choices.number(choices.index_type());
  args.top_k = choices.spoils() ? choices.among({0, -1, 33}) : choices.among({1, 2, 5, 32});
  args.tokens = choices.count(choices.among({1, 3, 0}));
  args.x_stride = choices.row_stride(hidden);
  args.y_stride = choices.row_stride(hidden);
  args.map_length = choices.count(choices.among({0, 0, 1, 7}));
  args.flags = choices.number(choices.between(0, QK_MOE_UNSUMMED));
  args = as_read(args);

  const Values noise = [&](int64_t) { return choices.noise(); };
  const auto ids_below = [&](int64_t limit) -> Values {
    return [&choices, limit](int64_t) { return static_cast<double>(choices.noise(limit + 1) - 1); };
  };
  const bool is_small = args.tokens >= 0 && args.tokens <= 24 && args.top_k <= 32;
  const int64_t rows = args.tokens * (is_small && args.flags == QK_MOE_UNSUMMED ? args.top_k : 1);
  const bool maps = args.map_length > 0 && args.map_length <= 24;
  const qk_tensor y =
      arena.rows(args.y_type == 0 ? args.x_type : args.y_type, rows, hidden, args.y_stride);
  args.x = arena.rows(args.x_type, args.tokens, hidden, args.x_stride, noise).data;
  args.y = choices.spoils() ? const_cast<void *>(args.x) : y.data;
  args.ids =
      arena
          .rows(args.id_type, args.tokens, args.top_k, 0, ids_below(maps ? args.map_length : count))
          .data;
  if (choices.coin()) {
    const qk_dtype type = args.weight_type == 0 ? QK_FLOAT32 : args.weight_type;
    args.weights = arena.rows(type, args.tokens, args.top_k, 0, noise).data;
  }
  if (maps) {
    args.expert_map = static_cast<const int32_t *>(
        arena.rows(QK_INT32, 1, args.map_length, 0, ids_below(count)).data);
  }

  auto plan = test::sized<qk_gemm_plan>();
  const bool planned = qk_plan_moe(experts, arena.place(args), &plan) == QK_OK;
  if (planned) {
    offer_memory(arena, plan.workspace_size, args.workspace, args.workspace_size);
  }
  const bool is_valid = !choices.is_spoilt();
  if (accepted(arena, "qk_moe", qk_moe(experts, arena.place(args), nullptr)) && is_valid) {
    expect(planned, "what can be run can be planned");
    expect_finite(y);
  }
}

}  // namespace

void fuzz(Arena &arena) {
  Choices &choices = arena.choices;
  Layer layer{choose_scheme(choices)};
  layer.scheme.takes_bias = false;  // an expert's biases are given apart
  const StoredMatrix matrix = choose_matrix(arena, layer.scheme);
  layer.rows = matrix.n;
  layer.gated = matrix.n % 2 == 0 && choices.coin();
  layer.biases = choices.coin();
  choices.note_spoilt(layer.scheme.args.codebook != 0);

  const auto count = static_cast<int>(choices.between(1, 3));
  std::vector<qk_expert> each;
  while (std::ssize(each) < count) {
    each.push_back(choose_expert(arena, layer, matrix));
  }
  auto args = choices.sized<qk_experts_args>();
  args.count = choices.spoils() ? choices.among({0, -1, 1025}) : count;
  args.activation = choices.number<qk_activation>(
      layer.gated && choices.coin() ? QK_ACTIVATION_SWIGLU_OAI : QK_ACTIVATION_GELU);
  args.flags =
      choices.number<uint32_t>(choices.between(0, 1) | (layer.biases ? QK_EXPERTS_BIASES : 0));
  args.experts = arena.place(each);
  const bool is_valid = !choices.is_spoilt();
  qk_experts *made = nullptr;
  const bool packed = accepted(arena, "qk_pack_experts",
                               qk_pack_experts(context(), arena.place(args), nullptr, &made));
  const test::OwnedExperts experts(made);
  if (!packed || !is_valid) {
    return;
  }
  route(arena, made, count, layer.scheme.k);

  const qk_expert *another = arena.place(choose_expert(arena, layer, matrix));
  const int32_t index = choices.number(count - 1);
  const bool stays_valid = !choices.is_spoilt();
  if (!accepted(arena, "qk_pack_expert", qk_pack_expert(made, index, another, nullptr)) ||
      stays_valid) {
    route(arena, made, count, layer.scheme.k);
  }
}

}  // namespace qk::fuzz
