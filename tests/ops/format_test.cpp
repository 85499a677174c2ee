// Formats that are known beforehand, and handles on a block that is packed again.
#include <catch2/generators/catch_generators.hpp>
#include <cstring>

#include "tests/import/writers.h"
#include "tests/support/backends.h"
#include "tests/support/experts.h"
#include "tests/support/product.h"
#include "tests/support/quantize_call.h"
#include "tests/support/refusal.h"
#if QK_HAS_CUDA
#include "tests/support/cuda_graph.h"
#endif

namespace qk::test {
namespace {

constexpr int64_t kRoomy = 1 << 16;  // a block for any of the default weights

bool same(const qk_weights_format &a, const qk_weights_format &b) {
  // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison, cert-*): it has no padding, and no NaN
  return std::memcmp(&a, &b, sizeof a) == 0;
}

OwnedWeights attach_as(qk_context *context, const qk_weights *original,
                       qk_stream stream = nullptr) {
  const qk_weights_format format = format_of(original);
  const Block block = block_of(original);
  qk_weights *weights = nullptr;
  ok(qk_attach_weights_as(context, &format, block.data, block.size, 0, stream, &weights));
  return OwnedWeights(weights);
}

// Symmetric GPTQ, or the same with one zero point changed.
Checkpoint gptq(bool symmetric) {
  PlainWeights plain = random_weights({.zeros = Zeros::kInteger});
  plain.zeros.fill([](int64_t, int64_t) { return 8; });
  plain.zeros.set(47, 1, symmetric ? 8 : 9);
  return write_gptq(plain, QK_ZERO_RULE_NONE);
}

CheckpointCall packing(qk_context *context, const Checkpoint &checkpoint, const DeviceBuffer &block,
                       const qk_weights_format *format = nullptr) {
  CheckpointCall call(context, checkpoint);
  call.add(checkpoint);
  call.args.block = block.data();
  call.args.block_size = block.size();
  call.args.format = format;
  return call;
}

BACKEND_TEST("a format is told before packing, and is enough to attach by", "[block]") {
  std::vector<WeightsSpec> specs = varied_weights();
  specs.push_back({.codebook = QK_CODEBOOK_E8P12_RVQ3B});
  for (const WeightsSpec &spec : specs) {
    const PlainWeights plain = random_weights(spec);
    for (const int64_t first_column : {0, 64}) {
      INFO(spec << " from column " << first_column);
      PackCall call(plain);
      call.part.first_column = first_column % plain.k();
      auto format = sized<qk_weights_format>();
      int64_t block_size = 0;
      ok(qk_plan_pack(context, &call.args, nullptr, &format, &block_size));
      const OwnedWeights weights = call.run(context);
      CHECK(same(format, format_of(weights.get())));
      CHECK(block_size == block_of(weights.get()).size);

      const OwnedWeights attached = attach_as(context, weights.get());
      CHECK(same(format, format_of(attached.get())));
      CHECK(unpack(attached.get()) == unpack(weights.get()));
      call.args.format = &format;
      CHECK(dequantize(context, call.run(context).get()) == dequantize(context, attached.get()));
    }
  }
}

BACKEND_TEST("a whole layer attaches by its format", "[block]") {
  const OwnedWeights layer =
      quantize_to_layer(context, random_matrix(QK_FLOAT16, 12, 64, 1).tensor());
  CHECK(dequantize(context, attach_as(context, layer.get()).get()) ==
        dequantize(context, layer.get()));
}

BACKEND_TEST("a shard's format does not depend on the scales that it leaves out", "[block]") {
  const WeightsSpec spec = {.n = 8,
                            .k = 512,
                            .scale_type = QK_FLOAT32,
                            .offset_type = GENERATE(qk_dtype{0}, qk_dtype{QK_FLOAT32})};
  PlainWeights plain = random_weights(spec);
  plain.scales.set(3, 1, 1e20);
  const auto arrangement = [&](int64_t first_column, int64_t columns) {
    PackCall call(plain);
    call.part.first_column = first_column;
    call.part.column_count = columns;
    return format_of(call.run(context).get()).arrangement;
  };
  CHECK(arrangement(0, 128) == 0);
  CHECK(arrangement(128, 128) != 0);
  CHECK(arrangement(256, 256) == 0);
}

BACKEND_TEST("FP8 is in blocks while every row has its block's scales", "[block]") {
  const WeightsSpec spec = {.n = 200,
                            .k = 300,
                            .bits = 8,
                            .gated = GENERATE(false, true),
                            .code_type = QK_CODES_E4M3,
                            .in_blocks = true};
  const PlainWeights blocks = random_weights(spec);
  PlainWeights rows = blocks;
  rows.scales.set(199, 2, 0.001);
  const qk_weights_format of_blocks = format_of(pack(context, blocks).get());
  const qk_weights_format of_rows = format_of(pack(context, rows).get());
  CHECK(of_blocks.arrangement != 0);
  CHECK(of_rows.arrangement == 0);

  PackCall widening(blocks);
  widening.args.format = &of_rows;
  CHECK(same(format_of(widening.run(context).get()), of_rows));
  PackCall narrowing(rows);
  narrowing.args.format = &of_blocks;
  qk_weights *made = nullptr;
  CHECK_THAT(qk_pack_weights(context, &narrowing.args, nullptr, &made),
             Refused({"differ from row to row"}));

  PlainWeights placeholder = blocks;
  placeholder.scales.fill([](int64_t, int64_t) { return 1; });
  PackCall fitting(placeholder);
  CHECK(same(format_of(fitting.run(context).get()), of_rows));
  fitting.args.format = &of_blocks;
  CHECK(same(format_of(fitting.run(context).get()), of_blocks));

  if (!spec.gated) {
    PackCall shard(blocks);
    for (const int64_t first_row : {64, 32}) {
      shard.part.first_row = first_row;
      CHECK((format_of(shard.run(context).get()).arrangement != 0) == (first_row == 64));
    }
  }
}

BACKEND_TEST("a layer of FP8 experts is in blocks only if they all are", "[block]") {
  PlainExperts plain({.count = 3,
                      .hidden = 256,
                      .width = 256,
                      .matrices = {.bits = 8, .code_type = QK_CODES_E4M3, .in_blocks = true}});
  plain.experts[1].down.scales.set(5, 1, 0.001);
  auto up = sized<qk_weights_format>();
  auto down = sized<qk_weights_format>();
  ok(qk_plan_experts(context, &plain.args, nullptr, &up, &down));
  CHECK(up.arrangement != 0);
  CHECK(down.arrangement == 0);
}

BACKEND_TEST("weights widen to a declared format, and never narrow", "[block]") {
  const PlainWeights narrow = random_weights({.n = 21});
  const PlainWeights wide = random_weights(
      {.n = 21, .scale_type = QK_FLOAT32, .zeros = Zeros::kInteger, .offset_type = QK_BFLOAT16});
  const qk_weights_format formats[] = {format_of(pack(context, narrow).get()),
                                       format_of(pack(context, wide).get())};
  PackCall widening(narrow);
  widening.args.format = &formats[1];
  const OwnedWeights weights = widening.run(context);
  CHECK(same(format_of(weights.get()), formats[1]));
  check_weights(context, weights.get(), narrow);

  const auto refuses = [&](const WeightsSpec &spec, const char *words) {
    const PlainWeights plain = random_weights(spec);
    PackCall call(plain);
    call.args.format = &formats[0];
    qk_weights *made = nullptr;
    CHECK_THAT(qk_pack_weights(context, &call.args, nullptr, &made), Refused({words}));
  };
  refuses({.n = 21, .scale_type = QK_BFLOAT16}, "format->scale_type is float16");
  refuses({.n = 21, .zeros = Zeros::kInteger}, "format->zero_type");
  refuses({.n = 21, .offset_type = QK_FLOAT16}, "format->offset_type");
  refuses({.n = 21, .bits = 8}, "format->bits is 4");
  refuses({.n = 21, .g_idx = GroupIndex::kShuffled}, "format->group_size is 128");
  refuses({.n = 22}, "format->n is 21");
}

BACKEND_TEST("fault: a live handle computes with the wrong format", "[block][faults]") {
  const Checkpoint wide_scales =
      write_gptq(random_weights({.scale_type = QK_FLOAT32}), QK_ZERO_RULE_NONE);
  for (const Checkpoint &newer : {gptq(false), wide_scales}) {
    const DeviceBuffer block(context, kRoomy);
    const OwnedWeights old_handle = packing(context, gptq(true), block).run();
    const Product product(context, old_handle.get(), {});
    const OwnedWeights new_handle = packing(context, newer, block).run();
    check_weights(context, new_handle.get(), newer.plain);

    const Refused out_of_date({"out of date", "another format"});
    CHECK_THAT(qk_gemm(old_handle.get(), &product.args, nullptr), out_of_date);
    CHECK_THROWS(dequantize(context, old_handle.get()));
    CHECK_THROWS(unpack(old_handle.get()));
    const DeviceBuffer index(context, Bytes(4));
    const qk_gather_args gather{sizeof gather, QK_INT32,         QK_FLOAT16, 0,      1,
                                index.data(),  product.x.data(), 0,          nullptr};
    CHECK_THAT(qk_gather_rows(old_handle.get(), &gather, nullptr), out_of_date);
  }
}

BACKEND_TEST("a declared format keeps handles right, whatever the zero points", "[block]") {
  const DeviceBuffer block(context, kRoomy);
  const qk_weights_format format = format_of(pack(context, gptq(false)).get());
  const OwnedWeights handle = packing(context, gptq(true), block, &format).run();
  for (const bool symmetric : {false, true}) {
    ok(packing(context, gptq(symmetric), block, &format).status());
    check_weights(context, handle.get(), gptq(symmetric).plain);
  }
}

BACKEND_TEST("packing outdates the handles whose blocks it overlaps, and no other", "[block]") {
  const PlainWeights plain = random_weights({});
  const int64_t size = block_of(pack(context, plain).get()).size;
  const DeviceBuffer arena(context, 4 * size);
  const auto pack_at = [&](int64_t offset) {
    PackCall call(plain);
    call.args.block = arena.data() + offset;
    call.args.block_size = size;
    return call.run(context);
  };
  const OwnedWeights handles[] = {pack_at(0), pack_at(size), pack_at(2 * size), pack_at(3 * size)};
  pack_at(2 * size - 256);
  check_weights(context, handles[0].get(), plain);
  CHECK_THROWS(unpack(handles[1].get()));
  CHECK_THROWS(unpack(handles[2].get()));
  check_weights(context, handles[3].get(), plain);
}

BACKEND_TEST("a block may take the place of its own tensors", "[block]") {
  const PlainWeights plain = random_weights({});
  const DeviceBuffer memory(context, plain.codes.bytes);
  PackCall call(plain);
  call.args.block = call.tensors[0].data = memory.data();
  call.args.block_size = memory.size();
  check_weights(context, call.run(context).get(), plain);
}

#if QK_HAS_CUDA

CUDA_TEST("fault: a graph computes with the wrong format", "[block][graph][faults]") {
  const DeviceBuffer block(context, kRoomy);
  OwnedWeights handle = packing(context, gptq(true), block).run();
  const Product product(context, handle.get(), {});
  const OwnedStream stream = create_stream(context);
  const Graph graph(stream.get(), [&] { product.enqueue(stream.get()); });
  CHECK_THAT(packing(context, gptq(false), block).status(), Refused({"another format", "graph"}));
  graph.run();
  CHECK(product.fault(gptq(true).plain) == "");
  handle.reset();
  CHECK(packing(context, gptq(false), block).status() == QK_OK);
}

CUDA_TEST("a handle is made and given up during a capture, if its kernels are loaded",
          "[block][graph]") {
  const PlainWeights plain = random_weights({.g_idx = GroupIndex::kUnequal});
  const OwnedWeights weights = pack(context, plain);
  const OwnedContext unprepared = create_context(QK_DEVICE_CUDA);
  const Product product(context, weights.get(), {});
  const OwnedStream stream = create_stream(context);
  Graph(stream.get(), [&] {
    CHECK_THROWS(attach_as(unprepared.get(), weights.get(), stream.get()));
    ok(qk_gemm(attach_as(context, weights.get(), stream.get()).get(), &product.args, stream.get()));
  }).run();
  CHECK(product.fault(plain) == "");
}

#endif  // QK_HAS_CUDA

}  // namespace
}  // namespace qk::test
