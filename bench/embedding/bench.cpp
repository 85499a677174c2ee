// Times embedding bags on the GPU, and prints Markdown tables. docs/embeddings.md has the method.
//
//   qkernels_bench_embedding [PEERS]
//
// PEERS is a CSV file with the columns card,bits,dim,indices,bags,torch_us,fbgemm_us,gather_us.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <map>
#include <random>
#include <sstream>
#include <string>
#include <tuple>

#include "bench/embedding/workload.h"
#include "bench/timing.h"

namespace qk::bench {
namespace {

constexpr double kMilliseconds = 12;
constexpr int64_t kBagLength = 32;

using Context = std::unique_ptr<qk_context, decltype(&qk_destroy)>;
using Table = std::unique_ptr<qk_embedding_table, decltype(&qk_destroy_embedding)>;
using Lengths = std::vector<int64_t>;

Context create_context(uint64_t flags) {
  const qk_context_options options{sizeof options, QK_DEVICE_CUDA, 0, 0, flags, 0};
  qk_context *context = nullptr;
  check_status(qk_create(&options, &context));
  return {context, qk_destroy};
}

std::string device_name(const Context &context) {
  qk_context_info info{};
  info.struct_size = sizeof info;
  check_status(qk_get_context_info(context.get(), &info));
  return info.device_name;
}

struct Peer {
  double fbgemm = NAN;
  double gather = NAN;
};
using Peers = std::map<std::tuple<int, int, int>, Peer>;  // by bits, columns and bags

Peers read_peers(const char *path, const std::string &device) {
  std::ifstream file(path);
  if (!file) {
    throw std::runtime_error(std::string("cannot read ") + path);
  }
  Peers peers;
  for (std::string line; std::getline(file, line);) {
    std::ranges::replace(line, ',', ' ');
    std::string card;
    std::string unused;
    Peers::key_type key;
    auto &[bits, dim, bags] = key;
    Peer peer;
    if (std::istringstream(line) >> card >> bits >> dim >> unused >> bags >> unused >>
            peer.fbgemm >> peer.gather &&
        device.find(card) != std::string::npos) {
      peers[key] = peer;
    }
  }
  return peers;
}

struct Setup {
  bool own_workspace = false;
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
  if (setup.own_workspace) {
    check_status(qk_query_bag_workspace(&args, &args.workspace_size));
  }
  const DeviceMemory workspace = allocate(args.workspace_size);
  args.workspace = workspace.get();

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

void print_row(const std::string &label, const std::vector<double> &figures) {
  std::printf("| %s |", label.c_str());
  for (const double figure : figures) {
    std::printf(" %.*f |", figure < 10 ? 2 : 1, figure);
  }
  std::printf("\n");
}

void compare_with_peers(const Context &context, Peers peers) {
  const Context serial = create_context(QK_CONTEXT_NO_DEPENDENT_LAUNCH);
  std::puts(
      "| bits | dim | bags | default | own workspace | no dependent launch | Zipf | gather "
      "| stored gather | stored FBGEMM | FBGEMM / default |\n"
      "|---|---|---|---|---|---|---|---|---|---|---|");
  std::vector<std::vector<double>> lines;
  for (const int bits : {4, 8}) {
    for (const int dim : {64, 128, 256}) {
      const Rows rows(bits, dim);
      for (const int bags : {512, 4096, 65536}) {
        const Batches uniform(Lengths(bags, kBagLength), rows.row_bytes, Popularity::kUniform);
        const Batches zipf(Lengths(bags, kBagLength), rows.row_bytes, Popularity::kZipf);
        const Peer peer = peers[{bits, dim, bags}];
        const double ours = time_bags(context, rows, uniform);
        lines.push_back({ours, time_bags(context, rows, uniform, {.own_workspace = true}),
                         time_bags(serial, rows, uniform), time_bags(context, rows, zipf),
                         time_gather(rows, uniform), peer.gather, peer.fbgemm, peer.fbgemm / ours});
        print_row(std::to_string(bits) + " | " + std::to_string(dim) + " | " + std::to_string(bags),
                  lines.back());
      }
    }
  }
  std::vector<double> means(lines[0].size(), 1);
  for (const std::vector<double> &line : lines) {
    for (size_t i = 0; i < means.size(); ++i) {
      means[i] *= std::pow(line[i], 1.0 / static_cast<double>(lines.size()));
    }
  }
  print_row("geometric mean | |", means);
}

Lengths spread_evenly(int64_t indices, int64_t bags) {
  Lengths lengths(bags, indices / bags);
  std::fill_n(lengths.begin(), indices % bags, indices / bags + 1);
  return lengths;
}

void compare_batches(const Context &context) {
  const Rows rows(4, 128);
  std::puts("\n| 4 bits, 128 columns | default | own workspace | gather |\n|---|---|---|---|");
  const auto report = [&](const std::string &label, const Lengths &lengths, Setup setup = {}) {
    const Batches batches(lengths, rows.row_bytes, Popularity::kUniform, kTableRows / setup.tables);
    const double pooled = time_bags(context, rows, batches, setup);
    setup.own_workspace = true;
    std::vector figures{pooled, time_bags(context, rows, batches, setup)};
    if (setup.tables == 1) {
      figures.push_back(time_gather(rows, batches));
    }
    print_row(label, figures);
  };

  constexpr int kBags = 4096;
  Lengths skewed(kBags, kBagLength);
  skewed[kBags / 3] = 100'000;
  report("one bag of 100,000 among 4,095 of 32", skewed);
  report("the same indices, spread evenly",
         spread_evenly(100'000 + (kBags - 1) * kBagLength, kBags));
  for (const int bags : {128, 2048}) {
    const Lengths lengths(26 * bags, kBagLength);
    report("26 tables, each with " + std::to_string(bags) + " bags of 32", lengths, {.tables = 26});
    report("one table with " + std::to_string(26 * bags) + " bags of 32", lengths);
  }
  Lengths ragged(kBags);
  std::mt19937 engine;  // NOLINT(bugprone-random-generator-seed): the same bags in every run
  std::ranges::generate(ragged, [&] { return std::geometric_distribution(1.0 / 33)(engine); });
  report("4,096 bags of geometric lengths, mean 32", ragged);
  report("4,096 bags of 32, without offsets", Lengths(kBags, kBagLength), {.offsets = false});
  report("65,536 bags of 3", Lengths(65536, 3));
  report("256 bags of 500", Lengths(256, 500));
  report("256 bags of 2,000", Lengths(256, 2000));
  report("a lookup of 65,536 rows", Lengths(65536, 1), {.offsets = false});
}

}  // namespace
}  // namespace qk::bench

int main(int argc, char **argv) try {
  using namespace qk::bench;
  const Context context = create_context(0);
  const std::string device = device_name(context);
  std::printf("%s, microseconds a call\n\n", device.c_str());
  compare_with_peers(context, argc > 1 ? read_peers(argv[1], device) : Peers());
  compare_batches(context);
  return 0;
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
