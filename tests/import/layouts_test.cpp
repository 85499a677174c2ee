// Every integer layout gives the weights that were written in it.
#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "tests/import/writers.h"
#include "tests/support/backends.h"
#include "tests/support/product.h"
#include "tests/support/random.h"
#include "tests/support/reference.h"

namespace qk::test {
namespace {

void for_each_checkpoint(const std::function<void(const Checkpoint &, int variant)> &check) {
  for (const qk_layout layout : kIntegerLayouts) {
    for (int variant = 0; variant < kVariants; ++variant) {
      const Checkpoint checkpoint = random_checkpoint(layout, variant);
      CAPTURE(layout, variant, checkpoint.plain.n(), checkpoint.plain.k());
      check(checkpoint, variant);
    }
  }
}

Range random_range(Random &random, int64_t size) {
  const int64_t first = random.integer(0, size - 1);
  return {first, random.integer(1, size - first)};
}

void select(qk_part &part, Range rows, Range columns) {
  part.first_row = rows.first;
  part.row_count = rows.count;
  part.first_column = columns.first;
  part.column_count = columns.count;
}

std::string fault_of(qk_context *context, const OwnedWeights &weights, const PlainWeights &plain) {
  return weights_fault(dequantize(context, weights.get()), plain);
}

BACKEND_TEST("every layout decodes and multiplies as it was written", "[layouts][heavy]") {
  for_each_checkpoint([&](const Checkpoint &checkpoint, int) {
    const OwnedWeights weights = pack(context, checkpoint);
    check_weights(context, weights.get(), checkpoint.plain);
    check_product(context, weights.get(), checkpoint.plain, {.x_type = QK_FLOAT32});
    check_product(context, weights.get(), checkpoint.plain, {.transposed = true});
    const PlainWeights unpacked = unpack(weights.get());
    CHECK(unpacked.codes == checkpoint.plain.codes);
    CHECK(unpack(pack(context, unpacked).get()) == unpacked);
  });
}

BACKEND_TEST("shards of every layout fuse, with any strides and from any memory", "[layouts]") {
  Random random(1);
  for_each_checkpoint([&](const Checkpoint &first, int variant) {
    const Range columns = random_range(random, first.plain.k());
    CheckpointCall call(context, first);
    std::vector<PlainWeights> shards;
    for (const Strides strides : {Strides::kDense, Strides::kGaps, Strides::kFirstAxisFastest}) {
      const Checkpoint checkpoint = random_checkpoint(first.layout, variant, random.bits());
      const Range rows = random_range(random, checkpoint.plain.n());
      select(call.add(checkpoint, strides, random.one_in(2)), rows, columns);
      shards.push_back(columns_of(rows_of(checkpoint.plain, rows), columns));
    }
    const HostMatrix values = dequantize(context, call.run().get());
    int64_t row = 0;
    for (const PlainWeights &shard : shards) {
      CAPTURE(row, columns.first, columns.count);
      CHECK(weights_fault(cropped(values, {row, shard.n()}, {0, shard.k()}), shard) == "");
      row += shard.n();
    }
    CHECK(row == values.rows);
  });
}

// The CPU packs whole strips a word at a time, in bands of 256 rows.
BACKEND_TEST("tall shards give the codes that were written, however they lie", "[layouts]") {
  for (const int bits : {2, 4, 8}) {
    for (const GroupIndex g_idx : {GroupIndex::kNone, GroupIndex::kShuffled}) {
      const PlainWeights plain = random_weights({.n = 304,
                                                 .k = 288,
                                                 .bits = bits,
                                                 .group_size = 24,
                                                 .zeros = Zeros::kInteger,
                                                 .g_idx = g_idx});
      std::vector checkpoints = {write_gptq(plain, QK_ZERO_RULE_NONE),
                                 write_compressed_tensors(plain)};
      if (bits == 4 && g_idx == GroupIndex::kNone) {
        checkpoints.push_back(write_awq(plain));
      }
      for (const Checkpoint &checkpoint : checkpoints) {
        for (const auto &[rows, columns] : {std::pair<Range, Range>{{0, 304}, {0, 288}},
                                            {{8, 291}, {32, 16}},
                                            {{3, 300}, {5, 271}}}) {
          CAPTURE(bits, g_idx, checkpoint.layout, rows.first);
          CheckpointCall call(context, checkpoint);
          select(call.add(checkpoint), rows, columns);
          select(call.add(checkpoint, Strides::kGaps), rows, columns);
          const HostMatrix codes = unpack(call.run().get()).codes;
          for (const int64_t first : {int64_t{0}, rows.count}) {
            CHECK(cropped(codes, {first, rows.count}, {0, columns.count}) ==
                  cropped(plain.codes, rows, columns));
          }
        }
      }
    }
  }
}

// A GPU takes 30 MiB of a source at a time.
BACKEND_TEST("a source whose words lie far apart is packed whole", "[layouts][heavy]") {
  for (const int bits : {3, 4}) {
    const PlainWeights plain =
        random_weights({.n = 32, .k = 256, .bits = bits, .g_idx = GroupIndex::kShuffled});
    const Checkpoint checkpoint = write_gptq(plain, QK_ZERO_RULE_NONE);
    const Array &qweight = checkpoint.tensors.at("qweight");
    constexpr int64_t kStride = 900'000;
    std::vector<uint32_t> spread(32 * kStride);
    for (const Index &strides : {Index{kStride, 1}, Index{1, kStride}}) {
      for (int64_t i = 0; i < qweight.elements.columns; ++i) {
        std::memcpy(&spread[i / 32 * strides[0] + i % 32 * strides[1]],
                    &qweight.elements.bytes[4 * i], 4);
      }
      CheckpointCall call(context, checkpoint);
      const qk_part &part = call.add(checkpoint);
      for (qk_tensor &tensor :
           std::span(const_cast<qk_tensor *>(part.tensors), part.tensor_count)) {
        if (std::string_view(tensor.name) == "qweight") {
          tensor.data = spread.data();
          std::ranges::copy(strides, tensor.strides);
        }
      }
      CAPTURE(bits, strides);
      CHECK(unpack(call.run().get()).codes == plain.codes);
    }
  }
}

BACKEND_TEST("a shard may begin or end with a code that lies in two words", "[layouts]") {
  const PlainWeights plain = random_weights({.n = 32, .k = 64, .bits = 3});
  for (const Checkpoint &checkpoint :
       {write_gptq(plain, QK_ZERO_RULE_NONE), write_compressed_tensors(plain)}) {
    for (const Strides strides : {Strides::kDense, Strides::kGaps}) {
      for (const Range columns : {Range{0, 11}, Range{10, 12}, Range{53, 1}}) {
        CheckpointCall call(context, checkpoint);
        select(call.add(checkpoint, strides), {0, 32}, columns);
        CHECK(fault_of(context, call.run(), columns_of(plain, columns)) == "");
      }
    }
  }
}

BACKEND_TEST("zero points that say nothing are not stored, except the plain layout's",
             "[layouts]") {
  PlainWeights plain = random_weights({.n = 32, .zeros = Zeros::kInteger});
  plain.zeros.fill([](int64_t, int64_t) { return 8; });
  CHECK(format_of(pack(context, plain).get()).zero_type == QK_UINT8);
  for (const bool symmetric : {true, false}) {
    plain.zeros.set(31, 1, symmetric ? 8 : 9);
    for (const Checkpoint &checkpoint :
         {write_gptq(plain, QK_ZERO_RULE_WRAP), write_awq(plain), write_compressed_tensors(plain),
          write_compressed_tensors(plain, QK_INT8)}) {
      CAPTURE(symmetric, checkpoint.layout);
      const OwnedWeights weights = pack(context, checkpoint);
      CHECK(format_of(weights.get()).zero_type == (symmetric ? 0 : QK_UINT8));
      CHECK(fault_of(context, weights, plain) == "");
    }
  }
}

BACKEND_TEST("offsets are stored only where needed, and no wider than they came", "[layouts]") {
  const auto offset_type = [&](qk_layout layout, int variant) {
    return format_of(pack(context, random_checkpoint(layout, variant)).get()).offset_type;
  };
  CHECK(offset_type(QK_LAYOUT_TINYGEMM, 0) == QK_BFLOAT16);
  for (const qk_layout layout : {QK_LAYOUT_ALLSPARK, QK_LAYOUT_ALLSPARK_N32K16}) {
    CHECK(offset_type(layout, 1) == 0);           // whole zeros
    CHECK(offset_type(layout, 2) == QK_FLOAT32);  // fractional ones
  }
}

BACKEND_TEST("a vecquant row with a scale of 0 is its zeros, negated", "[layouts]") {
  Checkpoint checkpoint = write_vecquant(random_weights({.group_size = QK_PER_CHANNEL}));
  checkpoint.tensors["scales"].set({3, 0}, 0);
  checkpoint.tensors["zeros"].set({3, 0}, 0.5);
  const HostMatrix values = dequantize(context, pack(context, checkpoint).get());
  CHECK(cropped(values, {3, 1}, {0, 256}) == constant_matrix(QK_FLOAT32, 1, 256, -0.5));
}

BACKEND_TEST("compressed-tensors may have one scale and zero point in all", "[layouts]") {
  PlainWeights plain = random_weights({.group_size = QK_PER_CHANNEL, .zeros = Zeros::kInteger});
  plain.scales.fill([](int64_t, int64_t) { return 0.25; });
  plain.zeros.fill([](int64_t, int64_t) { return 5; });
  Checkpoint checkpoint = write_compressed_tensors(plain);
  for (const Index &shape : {Index{}, Index{1}, Index{1, 1}}) {
    checkpoint.tensors["weight_scale"] = {QK_FLOAT32, shape, [](const Index &) { return 0.25; }};
    checkpoint.tensors["weight_zero_point"] = {QK_INT8, shape, [](const Index &) { return -3; }};
    CHECK(fault_of(context, pack(context, checkpoint), plain) == "");
  }
}

BACKEND_TEST("a weight_g_idx of -1 is a placeholder", "[layouts]") {
  Checkpoint checkpoint = write_compressed_tensors(random_weights({}));
  checkpoint.tensors["weight_g_idx"] = {QK_INT32, {256}, [](const Index &) { return -1; }};
  CHECK(fault_of(context, pack(context, checkpoint), checkpoint.plain) == "");
}

BACKEND_TEST("the parameters of tinygemm's tiles need not cover their padding", "[layouts]") {
  const PlainWeights plain =
      random_weights({.n = 13, .scale_type = QK_BFLOAT16, .offset_type = QK_BFLOAT16});
  Checkpoint checkpoint = write_tinygemm(plain, 4);
  checkpoint.tensors["scales_and_zeros"] = write_tinygemm(plain, 0).tensors["scales_and_zeros"];
  CheckpointCall call(context, checkpoint);
  call.add(checkpoint).row_count = 0;
  CHECK(dequantize(context, call.run().get()) == dequantize(context, pack(context, plain).get()));
}

BACKEND_TEST("rows of one ggml block pack with the group_size that they report", "[layouts]") {
  std::array<uint8_t, 18> block{};
  const qk_tensor weight{sizeof weight, QK_UINT8, "weight", block.data(), 2, {1, 18}, {}};
  auto part = sized<qk_part>();
  part.tensors = &weight;
  part.tensor_count = 1;
  auto args = sized<qk_pack_args>();
  args.layout = QK_LAYOUT_GGUF;
  args.ggml_type = QK_GGML_Q4_0;
  args.parts = &part;
  args.part_count = 1;
  args.group_size = QK_PER_CHANNEL;
  qk_weights *weights = nullptr;
  REQUIRE(qk_pack_weights(context, &args, nullptr, &weights) == QK_OK);
  CHECK(format_of(OwnedWeights(weights).get()).group_size == args.group_size);
}

}  // namespace
}  // namespace qk::test
