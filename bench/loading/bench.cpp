// Times packing against copying the same bytes, through the C interface.
//
//   qkernels_bench_loading cpu        one 14336 x 4096 matrix on one thread, and many small ones
//   qkernels_bench_loading gpu FILE   the matrices of an 8B Llama, which it first writes to FILE
#include <fcntl.h>
#include <qkernels.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <fstream>
#include <functional>
#include <limits>
#include <memory>
#include <random>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace {

constexpr int64_t kGroupSize = 128;

using Context = std::unique_ptr<qk_context, qk_status (*)(qk_context *)>;
using Weights = std::unique_ptr<qk_weights, qk_status (*)(qk_weights *)>;

void ok(qk_status status) {
  if (status != QK_OK) {
    throw std::runtime_error(qk_last_error());
  }
}

Context create_context(qk_device_type type) {
  const qk_context_options options{sizeof options, type, 0, type == QK_DEVICE_CPU ? 1 : 0, 0, 0};
  qk_context *context = nullptr;
  ok(qk_create(&options, &context));
  return {context, qk_destroy};
}

struct Layout {
  const char *name;
  qk_layout layout;
  bool activation_order;
};

constexpr std::array kLayouts = {Layout{"GPTQ", QK_LAYOUT_GPTQ, false},
                                 Layout{"GPTQ, activation order", QK_LAYOUT_GPTQ, true},
                                 Layout{"AWQ", QK_LAYOUT_AWQ, false},
                                 Layout{"compressed-tensors", QK_LAYOUT_COMPRESSED_TENSORS, false}};

// A 4-bit matrix whose codes, float16 scales and zero points lie one after another.
struct Matrix {
  Matrix(int64_t rows, int64_t columns) : n(rows), k(columns), in_order(k) {
    for (int64_t column = 0; column < k; ++column) {
      in_order[column] = static_cast<int32_t>(column / kGroupSize);
    }
    shuffled = in_order;
    std::ranges::shuffle(shuffled, std::mt19937(k));
  }

  [[nodiscard]] int64_t groups() const { return k / kGroupSize; }
  [[nodiscard]] int64_t bytes() const { return n * k / 2 + n * groups() * 5 / 2; }

  [[nodiscard]] Weights pack(qk_context *context, const Layout &layout, const char *codes) const {
    const char *scales = codes + n * k / 2;
    const char *zeros = scales + 2 * n * groups();
    const std::array shape = {n, k};
    std::vector<qk_tensor> tensors;
    const auto add = [&](const char *name, qk_dtype type, const void *data, int64_t rows,
                         int64_t columns = 0) {
      tensors.push_back({sizeof(qk_tensor),
                         type,
                         name,
                         const_cast<void *>(data),
                         columns == 0 ? 1 : 2,
                         {rows, columns},
                         {}});
    };
    const bool gptq = layout.layout == QK_LAYOUT_GPTQ;
    if (layout.layout == QK_LAYOUT_COMPRESSED_TENSORS) {
      add("weight_packed", QK_INT32, codes, n, k / 8);
      add("weight_scale", QK_FLOAT16, scales, n, groups());
      add("weight_zero_point", QK_INT32, zeros, n / 8, groups());
      add("weight_shape", QK_INT64, shape.data(), 2);
    } else {
      add("qweight", QK_INT32, codes, gptq ? k / 8 : k, gptq ? n : n / 8);
      add("scales", QK_FLOAT16, scales, groups(), n);
      add("qzeros", QK_INT32, zeros, groups(), n / 8);
    }
    if (gptq) {
      add("g_idx", QK_INT32, (layout.activation_order ? shuffled : in_order).data(), k);
    }
    const qk_part part{
        sizeof part, static_cast<int32_t>(tensors.size()), tensors.data(), 0, 0, 0, 0};
    qk_pack_args args{};
    args.struct_size = sizeof args;
    args.layout = layout.layout;
    args.parts = &part;
    args.part_count = 1;
    args.bits = 4;
    args.group_size = kGroupSize;
    args.zero_rule = gptq ? QK_ZERO_RULE_WRAP : 0;
    qk_weights *weights = nullptr;
    ok(qk_pack_weights(context, &args, nullptr, &weights));
    return {weights, qk_destroy_weights};
  }

  int64_t n;
  int64_t k;
  std::vector<int32_t> in_order;
  std::vector<int32_t> shuffled;
};

// As float16 they are all finite.
std::vector<char> random_bytes(int64_t count) {
  std::vector<char> bytes(count);
  std::ranges::generate(bytes, [random = std::minstd_rand(count)]() mutable {
    return static_cast<char>(random() >> 8 & 0xbf);
  });
  return bytes;
}

double wall_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}
double processor_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

// The least of some runs, in milliseconds. What a run returns is destroyed after it has been timed.
template <typename Run>
double least_time(double (*now)(), int runs, const Run &run) {
  double least = std::numeric_limits<double>::infinity();
  for (int i = 0; i < runs; ++i) {
    const double start = now();
    [[maybe_unused]] const auto result = run();
    least = std::min(least, now() - start);
  }
  return 1e3 * least;
}

void compare(const char *name, double packing, double copying) {
  std::printf("%-24s packing %8.1f ms, copying %8.1f ms: %.2fx\n", name, packing, copying,
              packing / copying);
}

void time_small_weights(qk_context *context, double (*now)()) {
  const Matrix matrix(64, 512);
  const std::vector<char> bytes = random_bytes(matrix.bytes());
  for (const int count : {2'000, 20'000}) {
    const double time = least_time(now, 2, [&] {
      std::vector<Weights> all;
      while (std::ssize(all) < count) {
        all.push_back(matrix.pack(context, kLayouts[0], bytes.data()));
      }
      return all;
    });
    std::printf("%5d weights of 64 x 512: %.0f ms\n", count, time);
  }
}

void time_cpu() {
  constexpr int kRuns = 9;
  const Context context = create_context(QK_DEVICE_CPU);
  const Matrix matrix(14336, 4096);
  const std::vector<char> bytes = random_bytes(matrix.bytes());
  std::vector<char> copy(bytes.size());
  for (const Layout &layout : kLayouts) {
    const auto pack = [&] { return matrix.pack(context.get(), layout, bytes.data()); };
    const auto copy_bytes = [&] {
      return qk_copy(context.get(), copy.data(), bytes.data(), matrix.bytes(), nullptr);
    };
    compare(layout.name, least_time(processor_seconds, kRuns, pack),
            least_time(processor_seconds, kRuns, copy_bytes));
  }
  time_small_weights(context.get(), processor_seconds);
}

std::shared_ptr<char> map_file(const char *path, int64_t bytes) {
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  void *address = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file, 0);
  close(file);
  if (address == MAP_FAILED) {
    throw std::runtime_error("cannot map the file");
  }
  return {static_cast<char *>(address), [bytes](char *mapped) { munmap(mapped, bytes); }};
}

void time_gpu(const char *path) {
  constexpr int kRuns = 2;
  constexpr int kLayers = 32;
  const Context context = create_context(QK_DEVICE_CUDA);
  const std::vector<Matrix> layer = {{4096, 4096},  {1024, 4096},  {1024, 4096}, {4096, 4096},
                                     {14336, 4096}, {14336, 4096}, {4096, 14336}};
  // Calls visit(matrix, its place in the file) for each, and gives the size of the file.
  const auto for_each_matrix = [&](const std::function<void(const Matrix &, int64_t)> &visit) {
    int64_t at = 0;
    for (size_t i = 0; i < kLayers * layer.size(); ++i) {
      visit(layer[i % layer.size()], at);
      at += layer[i % layer.size()].bytes();
    }
    return at;
  };
  const std::vector<char> bytes = random_bytes(layer.back().bytes());
  std::ofstream file(path, std::ios::binary);
  const int64_t size = for_each_matrix(
      [&](const Matrix &matrix, int64_t) { file.write(bytes.data(), matrix.bytes()); });
  if (!file.flush()) {
    throw std::runtime_error("cannot write the file");
  }
  void *device = nullptr;
  ok(qk_allocate(context.get(), size, &device));

  // Each run maps the file afresh, as a program that starts does.
  const auto copy = [&] {
    std::shared_ptr<char> mapped = map_file(path, size);
    for_each_matrix([&](const Matrix &matrix, int64_t at) {
      ok(qk_copy(context.get(), static_cast<char *>(device) + at, mapped.get() + at, matrix.bytes(),
                 nullptr));
    });
    ok(qk_wait(context.get(), nullptr));
    return mapped;
  };
  std::printf("%.2f GB\n", static_cast<double>(size) / 1e9);
  for (const Layout &layout : kLayouts) {
    const auto pack = [&] {
      std::pair loaded{map_file(path, size), std::vector<Weights>()};
      for_each_matrix([&](const Matrix &matrix, int64_t at) {
        loaded.second.push_back(matrix.pack(context.get(), layout, loaded.first.get() + at));
      });
      return loaded;
    };
    compare(layout.name, least_time(wall_seconds, kRuns, pack),
            least_time(wall_seconds, kRuns, copy));
  }
  ok(qk_free(context.get(), device));
  time_small_weights(context.get(), wall_seconds);
}

}  // namespace

int main(int argc, char **argv) try {
  setlinebuf(stdout);
  if (argc == 2 && std::string_view(argv[1]) == "cpu") {
    time_cpu();
  } else if (argc == 3 && std::string_view(argv[1]) == "gpu") {
    time_gpu(argv[2]);
  } else {
    throw std::runtime_error("usage: qkernels_bench_loading cpu | gpu FILE");
  }
  return 0;
} catch (const std::exception &error) {
  static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
  return 1;
}
