// Times embedding bags on the GPU, and writes CSV. docs/performance.md has the method.

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <random>
#include <stdexcept>
#include <string>

#include "bench/embedding/workload.h"
#include "bench/timing.h"

namespace qk::bench {
namespace {

constexpr double kMilliseconds = 12;
constexpr int64_t kBagLength = 32;

using Table = std::unique_ptr<qk_embedding_table, decltype(&qk_destroy_embedding)>;
using Lengths = std::vector<int64_t>;

std::string device_name(const Context &context) {
  qk_context_info info{};
  info.struct_size = sizeof info;
  check_status(qk_get_context_info(context.get(), &info));
  return info.device_name;
}

struct Setup {
  int tables = 1;  // which share the rows and the bags equally
  bool offsets = true;
};

double time_bags(const Context &context, const Rows &rows, const Batches &batches,
                 Setup setup = {}) {
  std::vector<Table> owners;
  std::vector<const qk_embedding_table *> tables;
  const int64_t table_rows = kTableRows / setup.tables;
  for (int i = 0; i < setup.tables; ++i) {
    void *data = static_cast<char *>(rows.memory.get()) + i * table_rows * rows.row_bytes;
    const qk_tensor bytes{
        sizeof bytes, QK_UINT8, nullptr, data, 2, {table_rows, rows.row_bytes}, {}};
    const qk_embedding_args args{sizeof args, QK_ROWS_FUSED, rows.bits, rows.dim, &bytes, nullptr};
    qk_embedding_table *table = nullptr;
    check_status(qk_attach_embedding(context.get(), &args, &table));
    tables.push_back(owners.emplace_back(table, qk_destroy_embedding).get());
  }
  const DeviceMemory y = allocate(batches.bags() * rows.dim * int64_t{sizeof(float)});
  qk_embedding_bag_args args{};
  args.struct_size = sizeof args;
  args.tables = tables.data();
  args.table_count = setup.tables;
  args.index_type = QK_INT64;
  args.include_last_offset = setup.offsets ? 1 : 0;
  args.bag_count = batches.bags() / setup.tables;
  args.index_count = batches.index_count();
  args.y = y.get();

  const double time =
      time_calls(batches.count(), kMilliseconds, [&](int batch, cudaStream_t stream) {
        args.indices = batches.indices(batch);
        args.offsets = setup.offsets ? batches.offsets(batch) : nullptr;
        check_status(qk_embedding_bag(&args, stream));
      });
  check_status(qk_synchronize(context.get(), nullptr));  // no index may have been skipped
  return time;
}

double time_gather(const Rows &rows, const Batches &batches) {
  return time_calls(batches.count(), kMilliseconds, [&](int batch, cudaStream_t stream) {
    gather(rows, batches.indices(batch), batches.index_count(), stream);
  });
}

void report(const Context &context, const char *kernel, const std::string &label,
            const Batches &batches, double microseconds) {
  std::printf("%s,%s,\"%s\",%" PRId64 ",%.2f\n", device_name(context).c_str(), kernel,
              label.c_str(), batches.bags(), microseconds);
}

void time_tables(const Context &context) {
  const Context serial = create_context(QK_DEVICE_CUDA, QK_CONTEXT_NO_DEPENDENT_LAUNCH);
  for (const int bits : {4, 8}) {
    for (const int dim : {64, 128, 256}) {
      const Rows rows(bits, dim);
      const std::string table = std::to_string(bits) + " bits, " + std::to_string(dim) + " columns";
      for (const int bags : {512, 4096, 65536}) {
        const Batches uniform(Lengths(bags, kBagLength), rows.row_bytes, Popularity::kUniform);
        const Batches zipf(Lengths(bags, kBagLength), rows.row_bytes, Popularity::kZipf);
        report(context, "bags", table, uniform, time_bags(context, rows, uniform));
        report(context, "bags_serial", table, uniform, time_bags(serial, rows, uniform));
        report(context, "bags_zipf", table, zipf, time_bags(context, rows, zipf));
        report(context, "gather", table, uniform, time_gather(rows, uniform));
      }
    }
  }
}

Lengths spread_evenly(int64_t indices, int64_t bags) {
  Lengths lengths(bags, indices / bags);
  std::fill_n(lengths.begin(), indices % bags, indices / bags + 1);
  return lengths;
}

void time_batches(const Context &context) {
  const Rows rows(4, 128);
  const auto measure = [&](const std::string &label, const Lengths &lengths, Setup setup = {}) {
    const Batches batches(lengths, rows.row_bytes, Popularity::kUniform, kTableRows / setup.tables);
    report(context, "batch", label, batches, time_bags(context, rows, batches, setup));
    if (setup.tables == 1) {
      report(context, "batch_gather", label, batches, time_gather(rows, batches));
    }
  };

  constexpr int kBags = 4096;
  Lengths skewed(kBags, kBagLength);
  skewed[kBags / 3] = 100'000;
  measure("one bag of 100,000 among 4,095 of 32", skewed);
  measure("the same indices, spread evenly",
          spread_evenly(100'000 + (kBags - 1) * kBagLength, kBags));
  for (const int bags : {128, 2048}) {
    const Lengths lengths(26 * bags, kBagLength);
    measure("26 tables, each with " + std::to_string(bags) + " bags of 32", lengths,
            {.tables = 26});
    measure("one table with " + std::to_string(26 * bags) + " bags of 32", lengths);
  }
  Lengths ragged(kBags);
  std::mt19937 engine;  // NOLINT(bugprone-random-generator-seed): the same bags in every run
  std::ranges::generate(ragged, [&] { return std::geometric_distribution(1.0 / 33)(engine); });
  measure("4,096 bags of geometric lengths, mean 32", ragged);
  measure("4,096 bags of 32, without offsets", Lengths(kBags, kBagLength), {.offsets = false});
  measure("65,536 bags of 3", Lengths(65536, 3));
  measure("256 bags of 500", Lengths(256, 500));
  measure("256 bags of 2,000", Lengths(256, 2000));
  measure("a lookup of 65,536 rows", Lengths(65536, 1), {.offsets = false});
}

}  // namespace
}  // namespace qk::bench

int main() try {
  using namespace qk::bench;
  const Context context = create_context(QK_DEVICE_CUDA);
  std::puts("card,kernel,case,m,us");
  time_tables(context);
  time_batches(context);
  return 0;
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
