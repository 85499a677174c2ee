// Each allocation of each call fails in turn, on the host and on the device.

#include <algorithm>
#include <optional>
#include <thread>

#include "tests/stress/calls.h"
#include "tests/stress/ledger.h"
#include "tests/support/backends.h"
#include "tests/support/folder.h"
#include "tests/support/quantize_call.h"
#include "tests/support/quip_layer.h"
#if QK_HAS_CUDA
#include "tests/support/cuda_graph.h"
#endif

namespace qk::test {
namespace {

struct Scenario {
  std::function<qk_status()> call;
  std::function<Bytes()> take_result;  // after a success; it also gives up what the call made
  std::function<void()> reset = [] {};
};

struct Outcome {
  bool struck = false;
  qk_status status = QK_OK;
  bool right = false;  // the result after a success, or else the message
};

// On a new thread, so that what the library remembers for each thread is allocated and freed too.
Outcome attempt(const Scenario &scenario, const Bytes &expected, int64_t granted, bool lasting) {
  Outcome outcome;
  std::thread([&] {
    {
      const Shortage shortage(granted, lasting);
      outcome.status = scenario.call();
      outcome.struck = Shortage::has_struck();
    }
    const std::string_view message = qk_last_error();
    outcome.right = message.starts_with("qk_") && message.find("memory") != std::string::npos;
  }).join();
  if (outcome.status == QK_OK) {
    outcome.right = scenario.take_result() == expected;
  }
  return outcome;
}

// Returns how many attempts were refused. One may succeed if the call can do without the memory.
int fail_each_allocation(const Scenario &scenario) {
  constexpr int64_t kPlenty = INT64_MAX;
  ok(scenario.call());
  const Bytes expected = scenario.take_result();
  scenario.reset();
  int refusals = 0;
  for (const bool lasting : {false, true}) {
    Outcome outcome{.struck = true};
    for (int64_t granted = 0; outcome.struck; ++granted) {
      CAPTURE(granted, lasting);
      const Holdings before = Holdings::now();
      outcome = attempt(scenario, expected, granted, lasting);
      const Outcome next = attempt(scenario, expected, kPlenty, false);
      scenario.reset();
      const std::string leaked = leaks_since(before);
      REQUIRE(leaked == "");
      REQUIRE((outcome.status == QK_OK || outcome.status == QK_OUT_OF_MEMORY));
      REQUIRE(outcome.right);
      REQUIRE(next.status == QK_OK);
      REQUIRE(next.right);
      refusals += outcome.status == QK_OUT_OF_MEMORY ? 1 : 0;
    }
  }
  return refusals;
}

Bytes bytes_of(std::string_view text) { return {text.begin(), text.end()}; }

// For a call that makes weights.
Scenario making(qk_context *context, const std::function<qk_status(qk_weights **)> &make) {
  const auto made = std::make_shared<qk_weights *>();
  return {[=] { return make(made.get()); },
          [=] { return dequantize(context, OwnedWeights(*made).get()).bytes; }};
}

// For a call that writes to `y`.
Scenario writing(qk_context *context, const DeviceBuffer &y,
                 const std::function<qk_status()> &call) {
  return {call, [context, &y] {
            ok(qk_synchronize(context, nullptr));
            Bytes result = y.download();
            y.upload(Bytes(y.size(), kUnwritten));
            return result;
          }};
}

BACKEND_TEST("the ledger sees a leak, and a shortage strikes", "[stress][allocation]") {
  const Holdings before = Holdings::now();
  OwnedMemory memory = allocate(context, 1);
  const Holdings during = Holdings::now();
  memory.reset();
  CHECK(leaks_since(before) == "");
  CHECK(during != before);

  void *refused = nullptr;
  const qk_status status = (Shortage(0, true), qk_allocate(context, 1, &refused));
  CHECK(status == QK_OUT_OF_MEMORY);
}

BACKEND_TEST("creating a context, memory or a stream survives every shortage",
             "[stress][allocation]") {
  auto options = sized<qk_context_options>();
  options.device_type = info_of(context).device_type;
  options.cpu_threads = 3;
  qk_context *created = nullptr;
  CHECK(fail_each_allocation(
            {[&] { return qk_create(&options, &created); },
             [&] { return bytes_of(info_of(OwnedContext(created).get()).device_name); }}) > 0);

  void *memory = nullptr;
  CHECK(fail_each_allocation(
            {[&] { return qk_allocate(context, 100, &memory); },
             [&] { return bytes_of(qk_status_string(qk_free(context, memory))); }}) > 0);

  qk_stream stream = nullptr;
  const int refusals = fail_each_allocation(
      {[&] { return qk_create_stream(context, &stream); },
       [&] { return bytes_of(qk_status_string(qk_destroy_stream(context, stream))); }});
  CHECK((refusals > 0) == (options.device_type == QK_DEVICE_CUDA));
}

BACKEND_TEST("packing, attaching and unpacking survive every shortage", "[stress][allocation]") {
  for (const WeightsSpec &spec :
       {WeightsSpec{.n = 20},
        {.n = 20, .bits = 3, .zeros = Zeros::kFloat, .g_idx = GroupIndex::kUnequal},
        {.n = 20, .codebook = QK_CODEBOOK_E8P12_RVQ3B}}) {
    INFO(spec);
    const PlainWeights plain = random_weights(spec);
    const PackCall call(plain);
    CHECK(fail_each_allocation(making(context, [&](qk_weights **made) {
            return qk_pack_weights(context, &call.args, nullptr, made);
          })) > 0);

    const OwnedWeights weights = call.run(context);
    const Block block = block_of(weights.get());
    CHECK(fail_each_allocation(making(context, [&](qk_weights **made) {
            return qk_attach_weights(context, const_cast<void *>(block.data), block.size, 0,
                                     nullptr, made);
          })) > 0);

    const qk_weights_format format = format_of(weights.get());
    CHECK(fail_each_allocation(making(context, [&](qk_weights **made) {
            return qk_attach_weights_as(context, &format, block.data, block.size, 0, nullptr, made);
          })) > 0);

    PlainWeights unpacked = blank_weights(format);
    const std::vector<qk_tensor> tensors = unpacked.tensors();
    const auto count = static_cast<int32_t>(tensors.size());
    CHECK(fail_each_allocation(
              {[&] { return qk_unpack_weights(weights.get(), tensors.data(), count, nullptr); },
               [&] { return dequantize(context, pack(context, unpacked).get()).bytes; },
               [&] { std::ranges::fill(unpacked.codes.bytes, kUnwritten); }}) > 0);
  }
}

// On a GPU the ledger fails launches too, which nothing can prepare for.
TEST_CASE("a shortage leaves the caller's block as it was, or wholly new", "[stress][allocation]") {
  const OwnedContext cpu = create_context(QK_DEVICE_CPU);
  qk_context *context = cpu.get();
  const PlainWeights plain =
      random_weights({.zeros = Zeros::kInteger, .g_idx = GroupIndex::kShuffled});
  const DeviceBuffer block(context, block_of(pack(context, plain).get()).size);
  const Bytes before = block.download();
  pack_into(context, plain, block);
  const Bytes after = block.download();
  PackCall call(plain);
  call.args.block = block.data();
  call.args.block_size = block.size();
  for (int64_t granted = 0, struck = 1; struck != 0; ++granted) {
    block.upload(before);
    qk_weights *made = nullptr;
    {
      const Shortage shortage(granted, true);
      qk_pack_weights(context, &call.args, nullptr, &made);
      struck = Shortage::has_struck() ? 1 : 0;
    }
    qk_destroy_weights(made);
    CAPTURE(granted);
    const Bytes now = block.download();
    CHECK((now == before || now == after));
  }
}

BACKEND_TEST("quantizing survives every shortage", "[stress][allocation]") {
  const DeviceMatrix floats(context, random_matrix(QK_FLOAT16, 12, 64, 1));
  for (const qk_tensor &weight : {floats.tensor(), floats.initial().tensor()}) {
    for (const qk_codebook codebook : {0, int{QK_CODEBOOK_E8P12}}) {
      CAPTURE(codebook);
      QuantizeCall call(weight);
      call.args.codebook = codebook;
      call.args.bits = 2;
      call.args.group_size = codebook != 0 ? 0 : 32;
      call.args.asymmetric = codebook != 0 ? 0 : 1;
      CHECK(fail_each_allocation(making(context, [&](qk_weights **made) {
              return qk_quantize_weights(context, &call.args, nullptr, made);
            })) > 0);
    }
  }
}

BACKEND_TEST("packing experts survives every shortage", "[stress][allocation]") {
  const PlainExperts plain({.count = 2, .hidden = 32, .width = 16, .biases = true});
  qk_experts *made = nullptr;
  CHECK(fail_each_allocation(
            {[&] { return qk_pack_experts(context, &plain.args, nullptr, &made); },
             [&] { return Moe(context, OwnedExperts(made).get(), {}).run().bytes; }}) > 0);
}

TEST_CASE("opening a checkpoint survives every shortage", "[stress][allocation]") {
  const Folder folder;
  folder.write("config.json", kGptqConfig);
  folder.write_tensors("model.safetensors", gptq_layer("up"));
  qk_checkpoint *opened = nullptr;
  const auto first_scheme = [&] {
    const OwnedCheckpoint checkpoint(opened);
    auto entry = sized<qk_entry>();
    ok(qk_get_entry(opened, 0, &entry));
    return bytes_of(entry.type_name);
  };
  CHECK(fail_each_allocation({[&] { return qk_open_checkpoint(folder.path(), nullptr, &opened); },
                              first_scheme}) > 0);
}

BACKEND_TEST("making an embedding table survives every shortage", "[stress][allocation]") {
  const TableSpec spec{.rows = 9};
  const HostMatrix floats = random_matrix(QK_FLOAT32, spec.rows, spec.dim, 1);
  const qk_tensor weight = floats.tensor();
  const DeviceBuffer memory(context, spec.rows * spec.row_bytes());
  qk_tensor rows = blank_matrix(QK_UINT8, spec.rows, spec.row_bytes()).tensor();
  rows.data = memory.data();
  const qk_embedding_args args = embedding_args(spec, &rows);
  CHECK(fail_each_allocation(writing(context, memory, [&] {
          return qk_quantize_embedding(context, &args, &weight, nullptr);
        })) > 0);

  qk_embedding_table *table = nullptr;
  CHECK(fail_each_allocation(
            {[&] { return qk_attach_embedding(context, &args, &table); },
             [&] { return bytes_of(qk_status_string(qk_destroy_embedding(table))); }}) > 0);
}

BACKEND_TEST("compute calls survive every shortage", "[stress][allocation]") {
  const MixedCalls calls(context, {2, 40});
  int refusals = 0;
  for (const MixedCall &call : calls.all()) {
    INFO(call.name);
    const DeviceBuffer y(context, call.y_bytes);
    refusals +=
        fail_each_allocation(writing(context, y, [&] { return call.enqueue(y.data(), nullptr); }));
  }
  CHECK(refusals >= std::ssize(calls.all()));
}

BACKEND_TEST("describing a product survives every shortage", "[stress][allocation]") {
  const OwnedWeights weights = QuipLayer(64, 64).pack(context);
  const Product product(context, weights.get(), {.transposed = true});
  auto plan = sized<qk_gemm_plan>();
  CHECK(fail_each_allocation({[&] { return qk_plan_gemm(weights.get(), &product.args, &plan); },
                              [&] { return bytes_of(plan.kernel); }}) > 0);
}

#if QK_HAS_CUDA

CUDA_TEST("a captured call survives every shortage", "[stress][allocation]") {
  const PlainWeights plain = random_weights({.n = 16, .k = 8192, .g_idx = GroupIndex::kShuffled});
  const OwnedStream stream = create_stream(context);
  for (const int64_t m : {1, 40}) {
    CAPTURE(m);
    OwnedWeights weights;
    // A context keeps room in its list of buffers, so each attempt gets a new one.
    const auto renew = [&] { weights = pack(create_context(QK_DEVICE_CUDA).get(), plain); };
    renew();
    const Product product(context, weights.get(), {.m = m, .y_type = QK_FLOAT32});
    std::optional<Graph> graph;
    qk_status status = QK_OK;
    const std::function<void()> enqueue = [&] {
      status = qk_gemm(weights.get(), &product.args, stream.get());
    };
    const auto capture = [&] {
      graph.emplace(stream.get(), enqueue);
      return status;
    };
    const auto replay = [&] {
      product.reset();
      graph.value().run();
      return product.y.download().bytes;
    };
    CHECK(fail_each_allocation({capture, replay, [&] {
                                  graph.reset();
                                  renew();
                                }}) > 0);
  }
}

#endif  // QK_HAS_CUDA

}  // namespace
}  // namespace qk::test
