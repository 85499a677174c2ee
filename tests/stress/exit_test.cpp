// Processes that end while handles are live. Each is a child of this one, which never starts CUDA.

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#include "tests/support/quantize_call.h"
#if QK_HAS_CUDA
#include "tests/support/cuda_graph.h"
#endif

namespace qk::test {
namespace {

constexpr int kNoDevice = 77;

// A whole layer and a table, which between them use all that a context holds.
class Model {
 public:
  explicit Model(qk_device_type type)
      : context_(create_context(type)),
        stream_(create_stream(context_.get())),
        x_(allocate(context_.get(), kBytes)),
        y_(allocate(context_.get(), kBytes)) {
    const std::vector<float> ones(kSize * kSize, 1);
    copy(context_.get(), x_.get(), ones.data(), kBytes);
    QuantizeCall quantize(square(QK_FLOAT32));
    quantize.args.codebook = QK_CODEBOOK_E8P12;
    quantize.args.bits = 0;
    quantize.args.group_size = 0;
    weights_ = quantize.run(context_.get());

    const qk_tensor rows = square(QK_FLOAT16);
    auto args = sized<qk_embedding_args>();
    args.layout = QK_ROWS_FUSED;
    args.bits = 16;
    args.dim = kSize;
    args.rows = &rows;
    qk_embedding_table *table = nullptr;
    ok(qk_attach_embedding(context_.get(), &args, &table));
    table_.reset(table);
  }

  [[nodiscard]] qk_stream stream() const { return stream_.get(); }

  [[nodiscard]] qk_status enqueue() const {
    auto args = sized<qk_gemm_args>();
    args.x_type = QK_FLOAT32;
    args.m = kSize;
    args.x = x_.get();
    args.y = y_.get();
    qk_tensor out = square(QK_FLOAT32);
    out.data = y_.get();
    const qk_status status = qk_gemm(weights_.get(), &args, stream());
    return status != QK_OK ? status : qk_dequantize_embedding(table_.get(), &out, stream());
  }

  void keep_busy() const {
    for (int call = 0; call < (stream() != nullptr ? 200 : 1); ++call) {
      ok(enqueue());
    }
  }

 private:
  static constexpr int64_t kSize = 160;
  static constexpr int64_t kBytes = kSize * kSize * sizeof(float);

  [[nodiscard]] qk_tensor square(qk_dtype type) const {
    return {sizeof(qk_tensor), type, nullptr, x_.get(), 2, {kSize, kSize}, {}};
  }

  OwnedContext context_;
  OwnedStream stream_;
  OwnedMemory x_;
  OwnedMemory y_;
  OwnedWeights weights_;
  OwnedTable table_;
};

// The child exits as soon as `body` returns.
void check_exit(void (*body)(qk_device_type), qk_device_type type) {
  CAPTURE(type);
  REQUIRE(std::fflush(nullptr) == 0);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    try {
      body(type);
    } catch (const std::exception &error) {
      if (std::strstr(error.what(), "QK_DEVICE_UNAVAILABLE") != nullptr) {
        _exit(kNoDevice);
      }
      std::puts(error.what());
      std::exit(EXIT_FAILURE);
    }
    std::exit(EXIT_SUCCESS);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  const char *required = std::getenv("QKERNELS_REQUIRE_CUDA");
  if (type == QK_DEVICE_CUDA && WEXITSTATUS(status) == kNoDevice &&
      (required == nullptr || std::strcmp(required, "1") != 0)) {
    SKIP("there is no usable GPU");
  }
  CHECK(status == 0);
}

void check_exits(void (*body)(qk_device_type)) {
  check_exit(body, GENERATE(qk_device_type{QK_DEVICE_CPU}, qk_device_type{QK_DEVICE_CUDA}));
}

// Still within reach at exit, so that a leak checker does not object.
const Model *volatile abandoned = nullptr;

TEST_CASE("a process exits with live handles and work in flight") {
  check_exits([](qk_device_type type) {
    abandoned = new Model(type);
    abandoned->keep_busy();
  });
}

TEST_CASE("handles are destroyed at exit, after the library's own destructors") {
  check_exits([](qk_device_type type) {
    static std::unique_ptr<Model> model;  // destroyed after all that the next line sets up
    model = std::make_unique<Model>(type);
    model->keep_busy();
  });
}

TEST_CASE("a process exits while another thread multiplies") {
  check_exit(
      [](qk_device_type type) {
        static std::atomic<int> calls = 0;
        // Runs after the library's destructors, and sees the thread survive them.
        static const struct Witness {
          ~Witness() {
            for (const int seen = calls; seen > 0 && calls < seen + 3;) {
              std::this_thread::yield();
            }
          }
        } witness;
        abandoned = new Model(type);
        ok(abandoned->enqueue());
        calls = 1;
        std::thread([] {
          while (abandoned->enqueue() == QK_OK) {
            ++calls;
          }
        }).detach();
      },
      QK_DEVICE_CPU);
}

#if QK_HAS_CUDA

TEST_CASE("a process exits while a graph runs") {
  check_exit(
      [](qk_device_type type) {
        abandoned = new Model(type);
        static const Graph *const graph =
            new Graph(abandoned->stream(), [] { abandoned->keep_busy(); });
        graph->launch();
      },
      QK_DEVICE_CUDA);
}

TEST_CASE("a running graph outlives its context, and is destroyed at exit") {
  check_exit(
      [](qk_device_type type) {
        const Model model(type);
        static const Graph graph(model.stream(), [&] { model.keep_busy(); });
        graph.launch();
      },
      QK_DEVICE_CUDA);
}

#endif  // QK_HAS_CUDA

}  // namespace
}  // namespace qk::test
