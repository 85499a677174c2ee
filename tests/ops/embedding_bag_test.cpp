#include <algorithm>
#include <deque>

#include "tests/cpu/contexts.h"
#include "tests/support/backends.h"
#include "tests/support/embeddings.h"

namespace qk::test {
namespace {

using Lengths = std::vector<int64_t>;

TableSpec random_spec(Random &random) {
  TableSpec spec{.rows = random.integer(1, 40), .bits = random.pick({2, 4, 8, 16})};
  const bool aligned = random.one_in(2);
  const int64_t unit = aligned ? 32 / spec.bits : std::max(8 / spec.bits, 1);
  spec.dim = unit * random.integer(1, random.pick({4, 20, 80}));
  spec.layout = random.pick<qk_row_layout>({QK_ROWS_FUSED, QK_ROWS_TBE});
  spec.gap = random.integer(0, 3) * (aligned ? 4 : 1);
  spec.shift = random.integer(0, 3) * (aligned ? 4 : 1);
  spec.pruned = random.one_in(4);
  return spec;
}

void check_random_call(qk_context *context, uint64_t seed) {
  CAPTURE(seed);
  Random random(seed);
  std::deque<Table> tables;
  Features features;
  for (int count = random.pick({1, 1, 1, 2, 5}); count > 0; --count) {
    const bool shares = !features.empty() && random.one_in(3);
    features.push_back(shares ? features[0]
                              : &tables.emplace_back(context, random_spec(random), seed + count));
  }
  const bool fixed = random.one_in(3);
  Lengths lengths(features.size() * random.integer(1, 6), random.pick({0, 1, 1, 2, 33}));
  for (int64_t &length : lengths) {
    length = fixed ? length : random.integer(0, random.one_in(30) ? 900 : random.pick({2, 9, 70}));
  }
  Batch batch = random_batch(features, lengths, seed);
  batch.pooling = random.pick<qk_pooling>({QK_POOL_SUM, QK_POOL_MEAN, QK_POOL_MAX});
  batch.weighted = batch.pooling != QK_POOL_MAX && random.one_in(2);
  batch.pass_offsets = !fixed;
  batch.pass_last_offset = random.one_in(2);
  batch.index_type = random.pick<qk_dtype>({QK_INT32, QK_INT64});
  batch.offset_type = random.pick<qk_dtype>({QK_INT32, QK_INT64});
  batch.y_type = random.pick<qk_dtype>({QK_FLOAT32, QK_FLOAT32, QK_FLOAT16, QK_BFLOAT16});
  batch.y_gap = random.pick({0, 0, 1, 8});
  batch.y_shift = random.pick({0, 0, 1});
  batch.own_workspace = random.one_in(2);
  check_bags(context, features, batch);
}

BACKEND_TEST("random tables and bags are pooled", "[embedding]") {
  for (uint64_t seed = 0; seed < 250; ++seed) {
    check_random_call(context, seed);
  }
}

TEST_CASE("random tables and bags are pooled with each instruction set", "[embedding][cpu]") {
  const OwnedContext context = cpu_context(3, each_instruction_set());
  for (uint64_t seed = 0; seed < 100; ++seed) {
    check_random_call(context.get(), seed);
  }
}

TEST_CASE("the CPU pools rows of any number of registers, bag after bag", "[embedding][cpu]") {
  const OwnedContext context = cpu_context(1, each_instruction_set());
  Random random(1);
  // Enough positions for a task to move its window of rows, between bags and inside them.
  Lengths lengths(250);
  std::ranges::generate(lengths, [&] { return random.pick({0, 1, 5, 31, 33, 70}); });
  for (const int bits : {2, 4, 8, 16}) {
    // 31 registers take a pass of each width, with 16 lanes or with 8.
    for (const int64_t dim : {31 * 16, 31 * 8 + 4}) {
      CAPTURE(bits, dim);
      const Table table(context.get(), {.dim = dim, .bits = bits, .pruned = bits == 4});
      Batch batch = random_batch({&table}, lengths);
      batch.pooling = bits == 2 ? QK_POOL_MAX : QK_POOL_SUM;
      batch.weighted = bits == 8;
      CHECK_NOTHROW(check_bags(context.get(), {&table}, batch));
    }
  }
}

BACKEND_TEST("large batches are pooled, in which the most lanes share a row", "[embedding]") {
  Random random(1);
  Lengths lengths(2500);
  for (int64_t &length : lengths) {
    length = random.one_in(50) ? random.integer(5, 70) : random.integer(0, 1);
  }
  for (const TableSpec &spec : {TableSpec{.dim = 128, .bits = 4},
                                {.dim = 160, .bits = 8},
                                {.dim = 272, .bits = 2},
                                {.dim = 67, .bits = 16},
                                {.dim = 75, .bits = 8}}) {
    const Table table(context, spec);
    Batch batch = random_batch({&table}, lengths);
    batch.pooling = spec.dim == 160 ? QK_POOL_MAX : QK_POOL_SUM;
    check_bags(context, {&table}, batch);
  }
}

BACKEND_TEST("bags around every multiple of the chunk length are pooled", "[embedding]") {
  const Table table(context, {.dim = 8, .pruned = true});
  Lengths lengths;
  for (const int64_t middle : {64, 128, 256, 512, 768, 1024}) {
    lengths.insert(lengths.end(), {middle, middle - 1, 0, middle + 1, 3});
  }
  for (const qk_pooling pooling : {QK_POOL_SUM, QK_POOL_MEAN, QK_POOL_MAX}) {
    Batch batch = random_batch({&table}, lengths);
    batch.pooling = pooling;
    batch.own_workspace = true;
    check_bags(context, {&table}, batch);
  }
  Batch fixed = random_batch({&table}, Lengths(5, 700));
  fixed.pass_offsets = false;
  check_bags(context, {&table}, fixed);
}

BACKEND_TEST("a very long bag is found anywhere, and has the same bits there", "[embedding]") {
  const Table table(context, {.dim = 8});
  const Batch alone = random_batch({&table}, {30'000});
  const HostMatrix expected = check_bags(context, {&table}, alone);
  for (const int64_t place : {0, 1234, 39'999}) {
    Lengths lengths(40'000, 1);
    lengths[place] = 30'000;
    Batch batch = random_batch({&table}, lengths);
    std::ranges::copy(alone.indices, batch.indices.begin() + place);
    CHECK(cropped(check_bags(context, {&table}, batch), {place, 1}, {0, 8}) == expected);
  }
}

BACKEND_TEST("more features than one launch takes are pooled side by side", "[embedding]") {
  const Table narrow(context, {.dim = 8, .bits = 4});
  const Table odd(context, {.dim = 5, .bits = 8, .layout = QK_ROWS_TBE});
  Features features(150, &narrow);
  features[100] = &odd;
  Lengths lengths(2 * features.size(), 3);
  lengths[127] = lengths[128] = lengths[201] = 600;
  check_bags(context, features, random_batch(features, lengths));

  Batch lookup = random_batch(features, Lengths(lengths.size(), 1));
  lookup.pass_offsets = false;
  check_bags(context, features, lookup);
}

BACKEND_TEST("rows of thousands of columns are pooled and looked up", "[embedding]") {
  const Table table(context, {.rows = 5, .dim = 4200, .bits = 4});
  check_bags(context, {&table}, random_batch({&table}, {3, 0, 520}));
  Batch lookup = random_batch({&table}, {1, 1, 1});
  lookup.pass_offsets = false;
  check_bags(context, {&table}, lookup);
}

BACKEND_TEST("chunks grow when the workspace would be too large", "[embedding][heavy]") {
  // Only the narrow feature has long bags, which keeps the reference quick.
  const Table wide(context, {.rows = 1, .dim = 1 << 18, .bits = 2});
  const Table narrow(context, {.dim = 8});
  Batch batch = random_batch({&wide, &narrow}, {1, 0, 20'000, 3000});
  batch.own_workspace = true;
  const BagCall call(context, {&wide, &narrow}, batch);
  CHECK(call.args.workspace_size <= 32 << 20);
  ok(call.run());
  call.verify();
}

BACKEND_TEST("the flat calls give the bits of the general one", "[embedding]") {
  for (const int bits : {4, 8}) {
    const Table table(context, {.bits = bits});
    Batch batch = random_batch({&table}, {4, 0, 40});
    batch.weighted = true;
    const HostMatrix expected = check_bags(context, {&table}, batch);

    const BagCall call(context, {&table}, batch);
    const auto flat = bits == 4 ? qk_embedding_bag_4bit : qk_embedding_bag_8bit;
    ok(flat(table.handle.get(), 3, 44, static_cast<const int64_t *>(call.args.indices),
            static_cast<const int64_t *>(call.args.offsets), call.args.sample_weights,
            static_cast<float *>(call.args.y), nullptr));
    CHECK(call.y.download() == expected);
  }
}

BACKEND_TEST("a batch of no bags writes nothing", "[embedding]") {
  const Table table(context, {});
  BagCall call(context, {&table}, random_batch({&table}, {2}));
  call.args.bag_count = 0;
  ok(call.run());
  CHECK(call.y.download() == call.y.initial());
}

}  // namespace
}  // namespace qk::test
