// Times the library's products, and its packing, beside a read-only kernel and cuBLAS.

#include <iomanip>
#include <iostream>

#include "bench/baselines.h"
#include "bench/gemm/workload.h"
#include "lib/api/handles.h"
#include "lib/core/error.h"
#include "lib/cuda/cuda_backend.h"

namespace qk::bench {
namespace {

const ggml::Type &ggml_type_named(const std::string &name) {
  const auto types = ggml::quantized_types();
  const auto found = std::ranges::find(types, name, &ggml::Type::name);
  if (found == types.end()) {
    throw std::invalid_argument("'" + name + "' is not a type of GGUF, such as Q4_K");
  }
  return ggml::computed_type(found->id);
}

void run(const Options &options) {
  qk_context context{cuda::make_backend({.dependent_launch = options.dependent_launch,
                                         .cublas_min_m = options.cublas_min_m,
                                         .batch_invariant = options.invariant,
                                         .wgmma = options.wgmma})};

  std::cout << "card,kernel,n,k,m,us,note\n" << std::fixed << std::setprecision(2);
  for (const Shape shape : options.shapes) {
    const auto report = [&](const std::string &kernel, int64_t m, double microseconds,
                            const std::string &note = "") {
      std::cout << context.backend->device().name << ',' << kernel << ',' << shape.n << ','
                << shape.k << ',' << m << ',' << microseconds << ",\"" << note << "\"\n"
                << std::flush;
    };
    for (const int64_t bits : options.widths) {
      const Workload workload(&context, options, shape, static_cast<int>(bits));
      for (const int64_t m : options.batches) {
        report(variant_name(options, options.weights_name(bits)), m, workload.time(m),
               workload.plan(m).kernel);
      }
      if (options.dequantize) {
        report("dequantize_w" + std::to_string(bits), 0, workload.time_dequantizing());
        // A copy reads half of what it moves, and writes the other half.
        report("copy_w" + std::to_string(bits), 0,
               time_copying(shape.n * shape.k * (16 + bits) / 16, options));
      }
      if (options.baselines) {
        report("pack_w" + std::to_string(bits), 0, 1e6 * workload.time_packing(),
               std::to_string(workload.size_ratio()) + " of the bare size");
        report("read_w" + std::to_string(bits), 1,
               time_reading(shape.n * shape.k * bits / 8, options));
      }
    }
    for (const std::string &type : options.ggml_types) {
      const Workload workload(&context, options, shape, 0, &ggml_type_named(type));
      for (const int64_t m : options.batches) {
        report(variant_name(options, type), m, workload.time(m), workload.plan(m).kernel);
      }
    }
    if (options.baselines) {
      const std::vector<double> times = time_cublas(shape, options);
      for (size_t i = 0; i < times.size(); ++i) {
        report("cublas_fp16", options.batches[i], times[i]);
      }
    }
  }
}

}  // namespace
}  // namespace qk::bench

int main(int argc, char **argv) { return qk::bench::run_program(argc, argv, qk::bench::run); }
