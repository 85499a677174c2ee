// Bad indices, offsets and mappings, and the faults that users have met in other embedding kernels.

#include <cstring>
#include <future>
#include <thread>

#include "tests/support/backends.h"
#include "tests/support/embeddings.h"
#include "tests/support/refusal.h"

namespace qk::test {
namespace {

// Row r holds r + 1.
void count_rows(qk_context *context, const Table &table) {
  HostMatrix weight = blank_matrix(QK_FLOAT32, table.spec.rows, table.spec.dim);
  weight.fill([](int64_t row, int64_t) { return static_cast<double>(row + 1); });
  const qk_tensor rows = table.rows.tensor();
  const qk_tensor floats = weight.tensor();
  const qk_embedding_args args = embedding_args(table.spec, &rows);
  ok(qk_quantize_embedding(context, &args, &floats, nullptr));
}

qk_fault read_fault(const DeviceBuffer &record) {
  qk_fault fault;
  std::memcpy(&fault, record.download().data(), sizeof fault);
  return fault;
}

BACKEND_TEST("fault: a row index out of range", "[embedding][faults]") {
  const Table table(context, {.rows = 3});
  for (const int64_t index : {int64_t{3}, int64_t{-1}, int64_t{1} << 32, INT64_MIN}) {
    for (const bool lookup : {false, true}) {
      const BagCall call(
          context, {&table},
          {.indices = {0, 2, index}, .offsets = {0, 1, 2, 3}, .pass_offsets = !lookup});
      const std::string message = "indices[2] is " + std::to_string(index);
      CHECK_THAT(call.run(), Refused({message.c_str()}, QK_BAD_INDEX));
      call.verify();
      check_bags(context, {&table}, {.indices = {0, 2}, .offsets = {0, 2}});
    }
  }
}

BACKEND_TEST("fault: empty bags, and offsets that go back", "[embedding][faults]") {
  const Table table(context, {.rows = 3, .dim = 8});
  count_rows(context, table);
  const BagCall good(context, {&table}, {.indices = {0, 0, 1, 2, 0}, .offsets = {0, 3, 3, 4}});
  const BagCall bad(context, {&table}, {.indices = {0, 0, 1, 2, 0}, .offsets = {0, 3, 2, 5}});
  CHECK_THAT(bad.run(), Refused({"offsets[2] is 2"}, QK_BAD_INDEX));
  ok(good.run());
  const HostMatrix y = good.y.download();
  CHECK(std::vector{y.at(0, 7), y.at(1, 7), y.at(2, 7)} == std::vector{4.0, 0.0, 3.0});
}

BACKEND_TEST("fault: a table above 2^31 bytes", "[embedding][faults][heavy]") {
  const Table last(context, {.rows = 1, .dim = 8960, .bits = 8});
  constexpr int64_t kRows = 262144;
  const int64_t width = last.spec.row_bytes();
  const OwnedMemory memory = allocate(context, kRows * width);
  copy(context, memory.get() + (kRows - 1) * width, last.rows.data(), width);
  const qk_tensor rows{sizeof rows, QK_UINT8, nullptr, memory.get(), 2, {kRows, width}, {}};
  const OwnedTable large = attach(context, embedding_args(last.spec, &rows));
  const qk_embedding_table *handle = large.get();
  for (const bool lookup : {false, true}) {
    BagCall call(context, {&last},
                 {.indices = {kRows - 1}, .offsets = {0, 1}, .pass_offsets = !lookup});
    call.args.tables = &handle;
    ok(call.run());
    CHECK(
        call.y.download() ==
        check_bags(context, {&last}, {.indices = {0}, .offsets = {0, 1}, .pass_offsets = !lookup}));
  }
}

BACKEND_TEST("fault: a table whose rows are all pruned has none", "[embedding][faults]") {
  const Table like(context, {.rows = 1});
  const DeviceBuffer skipping(context, Bytes(3 * sizeof(int32_t), 0xFF));
  const qk_tensor rows{sizeof rows, QK_UINT8, nullptr, nullptr, 2, {0, like.spec.row_bytes()}, {}};
  const qk_tensor mapping{sizeof mapping, QK_INT32, nullptr, skipping.data(), 1, {3}, {}};
  qk_embedding_args args = embedding_args(like.spec, &rows);
  args.mapping = &mapping;
  const OwnedTable empty = attach(context, args);
  const qk_embedding_table *handle = empty.get();
  BagCall call(context, {&like}, {.indices = {0, 2, 1}, .offsets = {0, 2, 3}});
  call.args.tables = &handle;
  ok(call.run());
  CHECK(call.y.download() == check_bags(context, {&like}, {.offsets = {0, 0, 0}}));
}

CUDA_TEST("fault: a bad index is reported to the wrong caller", "[embedding][faults][threads]") {
  const Table table(context, {.rows = 3});
  const BagCall bad(context, {&table}, {.indices = {3}, .offsets = {0, 1}});
  const OwnedStream stream = create_stream(context);
  const auto make_fault = [&] {
    ok(bad.enqueue(stream.get()));
    ok(qk_wait(context, stream.get()));
  };
  const auto elsewhere = [&](qk_status (*call)(qk_context *, qk_stream), qk_stream in) {
    return std::async(std::launch::async, call, context, in).get();
  };

  make_fault();
  CHECK(elsewhere(qk_synchronize, nullptr) == QK_OK);
  CHECK(elsewhere(qk_wait, stream.get()) == QK_OK);
  CHECK_THAT(qk_report_faults(context, nullptr), Refused({"indices[0] is 3"}, QK_BAD_INDEX));
  CHECK(qk_synchronize(context, stream.get()) == QK_OK);

  make_fault();
  CHECK(elsewhere(qk_synchronize, stream.get()) == QK_BAD_INDEX);
  CHECK(qk_synchronize(context, stream.get()) == QK_OK);

  std::async(std::launch::async, make_fault).get();
  qk_status status = QK_OK;
  for (int tries = 0; status == QK_OK && tries < 1000; ++tries) {  // a joined thread may linger
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    status = qk_report_faults(context, nullptr);
  }
  CHECK(status == QK_BAD_INDEX);
}

BACKEND_TEST("a caller's record takes one fault, and keeps it", "[embedding]") {
  const Table first(context, {});
  const Table second(context, {.rows = 9});
  const DeviceBuffer record(context, Bytes(sizeof(qk_fault)));
  for (const int64_t index : {9, 10}) {
    BagCall call(context, {&first, &second}, {.indices = {9, 1, index}, .offsets = {0, 1, 3}});
    call.args.fault = reinterpret_cast<qk_fault *>(record.data());
    ok(call.run());
    call.verify();
    const qk_fault fault = read_fault(record);
    CHECK(fault.kind == QK_FAULT_INDEX);
    CHECK(std::vector{fault.position, fault.value, fault.feature} == std::vector<int64_t>{2, 9, 1});
  }
}

BACKEND_TEST("a mapping is checked, and [0] means no pruning", "[embedding]") {
  const Table table(context, {.rows = 4, .pruned = true});
  const BagCall beyond(context, {&table}, {.indices = {7, 8}, .offsets = {0, 2}});
  CHECK_THAT(beyond.run(), Refused({"indices[1] is 8"}, QK_BAD_INDEX));
  for (const int32_t entry : {4, -2}) {
    copy(context, table.mapping.data() + 5 * sizeof entry, &entry, sizeof entry);
    const std::string message = "mapping[5] is " + std::to_string(entry);
    CHECK_THAT(BagCall(context, {&table}, {.indices = {5}, .offsets = {0, 1}}).run(),
               Refused({message.c_str()}, QK_BAD_INDEX));
  }

  Table whole(context, {});
  const DeviceBuffer zero(context, Bytes(4));
  const qk_tensor rows = whole.rows.tensor();
  const qk_tensor mapping{sizeof mapping, QK_INT32, nullptr, zero.data(), 1, {1}, {}};
  whole.handle = attach(context, embedding_args(whole.spec, &rows, &mapping));
  check_bags(context, {&whole}, random_batch({&whole}, {9}));
}

BACKEND_TEST("wild offsets and indices are reported truly, and never followed", "[embedding]") {
  const Table table(context, {.dim = 16});
  for (uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    Batch batch = random_batch({&table}, std::vector<int64_t>(100, 40), seed);
    batch.own_workspace = true;
    const auto wild = [&] {
      return random.pick<int64_t>({random.integer(0, 4000), -2, INT64_MAX, INT64_MIN});
    };
    for (int count = random.pick({1, 5, 200}); count > 0; --count) {
      batch.offsets[random.integer(0, 100)] = wild();
      batch.indices[random.integer(0, 3999)] = wild();
    }
    batch.offsets[random.integer(0, 100)] = 4001;
    const DeviceBuffer record(context, Bytes(sizeof(qk_fault)));
    BagCall call(context, {&table}, batch);
    call.args.fault = reinterpret_cast<qk_fault *>(record.data());
    ok(call.run());
    const qk_fault fault = read_fault(record);
    REQUIRE((fault.kind == QK_FAULT_INDEX || fault.kind == QK_FAULT_OFFSET));
    CHECK((fault.kind == QK_FAULT_INDEX ? batch.indices : batch.offsets).at(fault.position) ==
          fault.value);
    call.workspace.check_guards();
    static_cast<void>(call.y.download());  // checks the guards
  }
}

BACKEND_TEST("bad arguments of a bag call are refused", "[embedding][refusal]") {
  const Table table(context, {});
  const OwnedContext other_context = create_context(QK_DEVICE_CPU);
  const Table foreign(other_context.get(), {});
  const BagCall call(context, {&table}, random_batch({&table}, {2, 3}));
  const auto refuses = [&](const char *words,
                           const std::function<void(qk_embedding_bag_args &)> &change) {
    qk_embedding_bag_args args = call.args;
    change(args);
    CHECK_THAT(qk_embedding_bag(&args, nullptr), Refused({words}));
  };
  using Args = qk_embedding_bag_args;
  const qk_embedding_table *tables[] = {table.handle.get(), foreign.handle.get(), nullptr};
  const int32_t beyond = 1;
  refuses("table_count is 0", [](Args &args) { args.table_count = 0; });
  refuses("tables is NULL", [](Args &args) { args.tables = nullptr; });
  refuses("tables[0] is NULL", [&](Args &args) { args.tables = &tables[2]; });
  refuses("another context", [&](Args &args) { args.tables = tables, args.table_count = 2; });
  refuses("feature_count is 2", [](Args &args) { args.feature_count = 2; });
  refuses("feature_count is -1", [](Args &args) { args.feature_count = -1; });
  refuses("feature_tables[0] is 1", [&](Args &args) { args.feature_tables = &beyond; });
  refuses("pooling is 3", [](Args &args) { args.pooling = 3; });
  refuses("max pooling", [&](Args &args) {
    args.pooling = QK_POOL_MAX;
    args.sample_weights = static_cast<const float *>(args.indices);
  });
  refuses("index_type is float32", [](Args &args) { args.index_type = QK_FLOAT32; });
  refuses("offset_type is uint8", [](Args &args) { args.offset_type = QK_UINT8; });
  refuses("y_type is int32", [](Args &args) { args.y_type = QK_INT32; });
  refuses("include_last_offset is 2", [](Args &args) { args.include_last_offset = 2; });
  refuses("offsets is NULL", [](Args &args) { args.offsets = nullptr; });
  refuses("multiple of the 2 bags",
          [](Args &args) { args.offsets = nullptr, args.include_last_offset = 0; });
  refuses("bag_count is -1", [](Args &args) { args.bag_count = -1; });
  refuses("bag_count is 2147483647", [](Args &args) { args.bag_count = INT32_MAX; });
  refuses("index_count is -1", [](Args &args) { args.index_count = -1; });
  refuses("indices is NULL", [](Args &args) { args.indices = nullptr; });
  refuses("aligned to 8",
          [](Args &args) { args.indices = static_cast<const char *>(args.indices) + 4; });
  refuses("y is NULL", [](Args &args) { args.y = nullptr; });
  refuses("y_stride is 63", [](Args &args) { args.y_stride = 63; });
  refuses("y overlaps indices", [](Args &args) { args.indices = args.y; });
  refuses("y overlaps fault", [](Args &args) { args.fault = static_cast<qk_fault *>(args.y); });
  refuses("y overlaps the table", [&](Args &args) { args.y = table.rows.data(); });
  refuses("workspace_size is 8", [](Args &args) { args.workspace_size = 8; });
  CHECK_THAT(qk_embedding_bag(nullptr, nullptr), Refused({"args is NULL"}));
  CHECK_THAT(qk_embedding_bag_8bit(tables[0], 0, 0, nullptr, nullptr, nullptr, nullptr, nullptr),
             Refused({"4-bit rows", "8 bits"}));
  ok(qk_synchronize(context, nullptr));
  CHECK(call.y.download() == call.y.initial());
}

}  // namespace
}  // namespace qk::test
