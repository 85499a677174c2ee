// Bad input in every integer layout is refused, in the layout's own names and indices.
#include "tests/support/refusal.h"

#include <cmath>

#include "tests/import/writers.h"
#include "tests/support/backends.h"

namespace qk::test {
namespace {

// Four groups where there can be several, and every optional tensor.
std::vector<Checkpoint> full_checkpoints() {
  const auto weights = [](int bits, int64_t group_size, GroupIndex g_idx = GroupIndex::kNone) {
    return random_weights({.n = 32,
                           .k = 128,
                           .bits = bits,
                           .group_size = group_size,
                           .scale_type = QK_BFLOAT16,
                           .zeros = Zeros::kInteger,
                           .offset_type = QK_BFLOAT16,
                           .g_idx = g_idx});
  };
  return {write_vecquant(weights(4, QK_PER_CHANNEL)),
          write_gptq(weights(3, 32), QK_ZERO_RULE_WRAP),
          write_awq(weights(4, 32)),
          write_compressed_tensors(weights(4, 32, GroupIndex::kShuffled)),
          write_tinygemm(weights(4, 32), 0),
          write_tinygemm(weights(4, 32), 4),
          write_allspark(weights(8, QK_PER_CHANNEL)),
          write_allspark_n32k16(weights(8, QK_PER_CHANNEL))};
}

Checkpoint full_checkpoint(qk_layout layout) {
  const std::vector<Checkpoint> all = full_checkpoints();
  return *std::ranges::find(all, layout, &Checkpoint::layout);
}

Array zero_array(qk_dtype type, const Index &shape) {
  return {type, shape, [](const Index &) { return 0; }};
}

qk_status pack_with(qk_context *context, Checkpoint checkpoint, const std::string &name,
                    const Array &array) {
  checkpoint.tensors[name] = array;
  return pack_status(context, checkpoint);
}

void for_each_tensor(
    const std::function<void(const Checkpoint &, const char *name, const Array &)> &check) {
  for (const Checkpoint &checkpoint : full_checkpoints()) {
    for (const auto &entry : checkpoint.tensors) {
      CAPTURE(checkpoint.layout, entry.first);
      check(checkpoint, entry.first.c_str(), entry.second);
    }
  }
}

BACKEND_TEST("a tensor of a wrong type or rank is refused", "[layouts][refusal]") {
  for_each_tensor([&](const Checkpoint &checkpoint, const char *name, const Array &array) {
    const qk_dtype type = array.elements.type <= QK_FLOAT32 ? QK_INT32 : QK_FLOAT32;
    CHECK_THAT(pack_with(context, checkpoint, name, zero_array(type, array.shape)),
               Refused({name, type_name(type)}));
    const Index shape = array.shape.size() == 3 ? Index{4, 64} : Index{2, 3, 5};
    CHECK_THAT(pack_with(context, checkpoint, name, zero_array(array.elements.type, shape)),
               Refused({name}));
  });
}

BACKEND_TEST("a shape that contradicts another is refused", "[layouts][refusal]") {
  for_each_tensor([&](const Checkpoint &checkpoint, std::string_view name, const Array &array) {
    const bool is_padded =
        checkpoint.layout == QK_LAYOUT_TINYGEMM || checkpoint.layout == QK_LAYOUT_ALLSPARK_N32K16;
    const bool has_one_group = checkpoint.plain.scales.columns == 1;
    for (size_t axis = 0; axis < array.shape.size(); ++axis) {
      CAPTURE(axis);
      const bool alone_tells_k = has_one_group && name == "qweight" && axis == 0 && !is_padded;
      if (alone_tells_k || (is_padded && name == "bias")) {
        continue;
      }
      Index shape = array.shape;
      ++shape[axis];
      CHECK_THAT(
          pack_with(context, checkpoint, std::string(name), zero_array(array.elements.type, shape)),
          Refused({"tensor '"}));
    }
  });
}

BACKEND_TEST("a missing tensor and a stranger are refused", "[layouts][refusal]") {
  for_each_tensor([&](Checkpoint checkpoint, const char *name, const Array &array) {
    const std::string_view text = name;
    const bool is_optional = text == "bias" || text.ends_with("g_idx") ||
                             text == "weight_zero_point" ||
                             (text == "zeros" && checkpoint.layout != QK_LAYOUT_VECQUANT);
    checkpoint.tensors.erase(name);
    if (is_optional) {
      CHECK(pack_status(context, checkpoint) == QK_OK);
    } else {
      CHECK_THAT(pack_status(context, checkpoint), Refused({name, "missing"}));
    }
    CHECK_THAT(pack_with(context, checkpoint, "misspelt", array), Refused({"misspelt", name}));
  });
}

BACKEND_TEST("a value that makes no weights is refused by its place", "[layouts][refusal]") {
  const auto pack_value = [&](qk_layout layout, const char *name, const Index &at, double value) {
    Checkpoint checkpoint = full_checkpoint(layout);
    checkpoint.tensors.at(name).set(at, value);
    CheckpointCall call(context, checkpoint);
    call.add(checkpoint, Strides::kGaps, true);
    return call.status();
  };
  const double nan = std::nan("");
  constexpr qk_layout kCompressed = QK_LAYOUT_COMPRESSED_TENSORS;
  CHECK_THAT(pack_value(QK_LAYOUT_VECQUANT, "scales", {7, 0}, nan),
             Refused({"scales[7, 0] is nan"}));
  CHECK_THAT(pack_value(QK_LAYOUT_VECQUANT, "zeros", {7, 0}, HUGE_VAL),
             Refused({"zeros[7, 0] is inf"}));
  CHECK_THAT(pack_value(QK_LAYOUT_GPTQ, "scales", {3, 31}, nan), Refused({"scales[3, 31] is nan"}));
  CHECK_THAT(pack_value(QK_LAYOUT_GPTQ, "g_idx", {9}, 4), Refused({"g_idx[9] is 4", "0 to 3"}));
  CHECK_THAT(pack_value(QK_LAYOUT_GPTQ, "g_idx", {9}, -1), Refused({"g_idx[9] is -1"}));
  CHECK_THAT(pack_value(QK_LAYOUT_AWQ, "scales", {1, 2}, -HUGE_VAL),
             Refused({"scales[1, 2] is -inf"}));
  CHECK_THAT(pack_value(kCompressed, "weight_scale", {9, 3}, nan), Refused({"weight_scale[9, 3]"}));
  CHECK_THAT(pack_value(kCompressed, "weight_g_idx", {5}, -2), Refused({"weight_g_idx[5] is -2"}));
  CHECK_THAT(pack_value(kCompressed, "weight_shape", {1}, 0), Refused({"weight_shape", "k = 0"}));
  CHECK_THAT(pack_value(kCompressed, "weight_shape", {1}, 1e18),
             Refused({"weight_shape", "from 1"}));
  CHECK_THAT(pack_value(kCompressed, "weight_shape", {0}, 31), Refused({"weight_packed", "31"}));
  CHECK_THAT(pack_value(QK_LAYOUT_TINYGEMM, "scales_and_zeros", {2, 30, 1}, nan),
             Refused({"scales_and_zeros[2, 30, 1] is nan"}));
  for (const qk_layout layout : {QK_LAYOUT_ALLSPARK, QK_LAYOUT_ALLSPARK_N32K16}) {
    CHECK_THAT(pack_value(layout, "scales", {0, 6}, nan), Refused({"scales[0, 6] is nan"}));
    Checkpoint checkpoint = full_checkpoint(layout);
    checkpoint.tensors["scales"].set({0, 6}, 1e30);
    checkpoint.tensors["zeros"].set({0, 6}, 1e30);
    CHECK_THAT(pack_status(context, checkpoint), Refused({"zeros[0, 6]", "too large"}));
  }
}

BACKEND_TEST("params must belong to the layout and agree with it", "[layouts][refusal]") {
  for (const Checkpoint &checkpoint : full_checkpoints()) {
    CAPTURE(checkpoint.layout);
    const auto pack_args = [&](auto qk_pack_args::*field, auto value) {
      CheckpointCall call(context, checkpoint);
      call.add(checkpoint);
      call.args.*field = value;
      return call.status();
    };
    const PlainWeights &plain = checkpoint.plain;
    CHECK(pack_args(&qk_pack_args::bits, plain.bits) == QK_OK);
    CHECK(pack_args(&qk_pack_args::group_size, plain.k() / plain.scales.columns) == QK_OK);
    CHECK_THAT(pack_args(&qk_pack_args::bits, checkpoint.bits == 0 ? 2 : 0), Refused({"bits is"}));
    CHECK_THAT(pack_args(&qk_pack_args::group_size, 64), Refused({"group_size", "64"}));
    CHECK_THAT(pack_args(&qk_pack_args::group_size, -2), Refused({"group_size", "-2"}));
    CHECK_THAT(pack_args(&qk_pack_args::codebook, QK_CODEBOOK_E8P12), Refused({"codebook is 1"}));
    CHECK_THAT(pack_args(&qk_pack_args::residual_scale, 2), Refused({"residual_scale is 2"}));
    // The GPTQ checkpoint has 3 bits, for which this rule is wrong.
    CHECK_THAT(pack_args(&qk_pack_args::zero_rule, QK_ZERO_RULE_CARRY), Refused({"zero_rule is"}));
  }
}

BACKEND_TEST("GPTQ needs a zero rule that suits its width", "[layouts][refusal]") {
  Checkpoint checkpoint = write_gptq(random_weights({}), QK_ZERO_RULE_NONE);
  for (const qk_zero_rule rule : {0, int{QK_ZERO_RULE_CARRY3}, 5}) {
    checkpoint.zero_rule = rule;
    CHECK_THAT(pack_status(context, checkpoint), Refused({"zero_rule is"}));
  }
}

BACKEND_TEST("N32K16 needs to be told its real rows", "[layouts][refusal]") {
  const Checkpoint checkpoint = full_checkpoint(QK_LAYOUT_ALLSPARK_N32K16);
  CheckpointCall call(context, checkpoint);
  call.add(checkpoint).row_count = 0;
  CHECK_THAT(call.status(), Refused({"row_count is 0"}));
}

}  // namespace
}  // namespace qk::test
