// Rows of weights by index.
#include <cstring>

#include "tests/support/backends.h"
#include "tests/support/plain_weights.h"
#include "tests/support/refusal.h"
#if QK_HAS_CUDA
#include "tests/support/cuda_graph.h"
#endif

namespace qk::test {
namespace {

struct Gather {
  Gather(qk_context *context, const qk_weights *packed, std::vector<int64_t> rows,
         qk_dtype index_type = QK_INT64, qk_dtype y_type = QK_FLOAT32, int64_t y_gap = 0)
      : weights(packed), wanted(std::move(rows)), all(dequantize(context, weights, y_type)) {
    HostMatrix list = blank_matrix(index_type, 1, std::ssize(wanted));
    list.fill([&](int64_t, int64_t i) { return static_cast<double>(wanted[i]); });
    indices = DeviceMatrix(context, list);
    y = DeviceMatrix(context, blank_matrix(y_type, list.columns, all.columns, y_gap));
    args.index_type = index_type;
    args.y_type = y_type;
    args.index_count = list.columns;
    args.indices = indices.data();
    args.y = y.data();
    args.y_stride = y.initial().stride;
  }

  [[nodiscard]] qk_status run(qk_context *context) const {
    const qk_status status = qk_gather_rows(weights, &args, nullptr);
    return status != QK_OK ? status : qk_synchronize(context, nullptr);
  }

  [[nodiscard]] bool is_right() const {
    HostMatrix expected = y.initial();
    expected.fill([&](int64_t i, int64_t column) {
      return wanted[i] >= 0 && wanted[i] < all.rows ? all.at(wanted[i], column) : 0;
    });
    return y.download() == expected;
  }

  const qk_weights *weights;
  std::vector<int64_t> wanted;
  HostMatrix all;
  DeviceMatrix indices;
  DeviceMatrix y;
  qk_gather_args args = sized<qk_gather_args>();
};

BACKEND_TEST("gathered rows have the bits of dequantized ones", "[gather]") {
  std::vector<WeightsSpec> specs = varied_weights();
  for (const qk_codebook codebook : kEveryCodebook) {
    specs.push_back({.k = 264, .codebook = codebook});
  }
  for (WeightsSpec spec : specs) {
    spec.n = 75;
    INFO(spec);
    const OwnedWeights weights = pack(context, random_weights(spec));
    const std::vector<int64_t> rows = {74, 0, 1, 1, 15, 16, 63, 64, 37, 74, 2};
    for (const Gather &gather : {Gather(context, weights.get(), rows),
                                 Gather(context, weights.get(), rows, QK_INT32, QK_FLOAT16, 3),
                                 Gather(context, weights.get(), {5}, QK_INT64, QK_BFLOAT16)}) {
      ok(gather.run(context));
      CHECK(gather.is_right());
    }
  }
}

BACKEND_TEST("more rows are gathered than a grid has blocks, or none", "[gather][heavy]") {
  const OwnedWeights weights = pack(context, random_weights({.n = 7, .k = 2}));
  std::vector<int64_t> rows(530'000);
  for (size_t i = 0; i < rows.size(); ++i) {
    rows[i] = static_cast<int64_t>(i % 7);
  }
  Gather gather(context, weights.get(), rows);
  ok(gather.run(context));
  CHECK(gather.is_right());
  gather.args.index_count = 0;
  gather.args.indices = gather.args.y = nullptr;
  CHECK(gather.run(context) == QK_OK);
}

BACKEND_TEST("a bad index gathers zeros, and is reported", "[gather]") {
  const OwnedWeights weights = pack(context, random_weights({.g_idx = GroupIndex::kUnequal}));
  for (const int64_t index : {int64_t{48}, int64_t{-1}, int64_t{1} << 32}) {
    Gather gather(context, weights.get(), {3, index, 47});
    const std::string message = "indices[1] is " + std::to_string(index);
    CHECK_THAT(gather.run(context), Refused({message.c_str(), "qk_gather_rows"}, QK_BAD_INDEX));
    CHECK(gather.is_right());

    const DeviceBuffer record(context, Bytes(sizeof(qk_fault)));
    gather.args.fault = reinterpret_cast<qk_fault *>(record.data());
    ok(gather.run(context));
    qk_fault fault;
    std::memcpy(&fault, record.download().data(), sizeof fault);
    CHECK(std::vector<int64_t>{fault.kind, fault.position, fault.value, fault.feature} ==
          std::vector<int64_t>{QK_FAULT_INDEX, 1, index, -1});
  }
}

#if QK_HAS_CUDA

CUDA_TEST("a graph captures gathering, and reports its faults", "[gather][graph]") {
  const OwnedWeights weights = pack(context, random_weights({}));
  const Gather gather(context, weights.get(), {3, 48});
  const OwnedStream stream = create_stream(context);
  Graph(stream.get(), [&] { ok(qk_gather_rows(weights.get(), &gather.args, stream.get())); }).run();
  CHECK(qk_synchronize(context, nullptr) == QK_BAD_INDEX);
  CHECK(gather.is_right());
}

#endif  // QK_HAS_CUDA

}  // namespace
}  // namespace qk::test
