// Times whole QuIP# layers beside their bare products, their transforms alone and their quantizer.

#include <iomanip>
#include <iostream>
#include <set>
#include <string>

#include "bench/baselines.h"
#include "bench/quip/workload.h"

namespace qk::bench {
namespace {

void run(const Options &options) {
  if (options.type == QK_FLOAT32) {
    throw std::invalid_argument("this benchmark takes float16 and bfloat16");
  }
  const Context context =
      create_context(QK_DEVICE_CUDA, options.dependent_launch ? 0 : QK_CONTEXT_NO_DEPENDENT_LAUNCH);
  qk_context_info info{};
  info.struct_size = sizeof info;
  check_status(qk_get_context_info(context.get(), &info));

  std::cout << "card,kernel,n,k,m,us,note\n" << std::fixed << std::setprecision(2);
  std::set<int64_t> timed_lengths;
  for (const Shape shape : options.shapes) {
    const auto report = [&](const char *kernel, Shape size, int64_t m, double microseconds,
                            const std::string &note = "") {
      std::cout << info.device_name << ',' << kernel << ',' << size.n << ',' << size.k << ',' << m
                << ',' << microseconds << ",\"" << note << "\"\n"
                << std::flush;
    };
    const LayerWorkload workload(context.get(), options, shape, QK_CODEBOOK_E8P12);
    for (const int64_t m : options.batches) {
      report("layer", shape, m, workload.time_layer(m, true));
      report("layer_pooled", shape, m, workload.time_layer(m, false));
      report("bare", shape, m, workload.time_bare(m));
    }
    for (const int64_t length : {shape.n, shape.k}) {
      if (timed_lengths.insert(length).second) {
        for (const int64_t m : options.batches) {
          report("hadamard", {length, length}, m, workload.time_transform(m, length));
          if (options.baselines) {
            report("copy", {length, length}, m, time_copying(2 * m * length, options));
          }
        }
      }
    }
    if (options.baselines) {
      const auto [microseconds, error] = workload.time_quantizing();
      report("quantize", shape, 0, microseconds, std::to_string(error) + " of the variance");
    }
  }
}

}  // namespace
}  // namespace qk::bench

int main(int argc, char **argv) { return qk::bench::run_program(argc, argv, qk::bench::run); }
