#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>
#include <string>

#include "bench/quip/workload.h"
#include "bench/random.cuh"
#include "bench/timing.h"

namespace qk::bench {
namespace {

template <typename Element>
std::vector<Element> download(const DeviceMemory &memory, int64_t first, int64_t count) {
  std::vector<Element> host(count);
  check(cudaMemcpy(host.data(), static_cast<Element *>(memory.get()) + first,
                   count * sizeof(Element), cudaMemcpyDefault));
  return host;
}

// By the Box-Muller method.
__global__ void fill_gaussian(float *values, int64_t count) {
  cuda::for_each_index(count, [&](int64_t i) {
    values[i] = sqrtf(-2 * logf(1 - uniform(i, 1))) * cospif(2 * uniform(i, 2));
  });
}

}  // namespace

LayerWorkload::LayerWorkload(qk_context *context, const Options &options, Shape shape,
                             qk_codebook codebook)
    : context_(context),
      cpu_(create_context(QK_DEVICE_CPU)),
      options_(options),
      shape_(shape),
      codebook_(codebook),
      x_(random_array(DType{options.type}, std::ranges::max(options.batches) * shape.k, -1, 1, 4)),
      y_(allocate(std::ranges::max(options.batches) * shape.n * 2)) {
  const auto [n, k] = shape;
  std::mt19937 engine(1);
  std::vector<uint32_t> codes(n * k / 8);
  const int unused_bits = 8 * (QK_CODEBOOK_E8P12_RVQ4B - codebook);
  std::ranges::generate(codes, [&] { return engine() >> unused_bits; });
  std::vector<float> scales(k + n);
  std::ranges::generate(scales, [&] { return std::normal_distribution<float>(0, 0.1)(engine); });

  std::vector<qk_tensor> tensors = {
      {sizeof(qk_tensor), QK_INT32, "codes", codes.data(), 2, {n, k / 8}, {}}};
  bare_ = pack(tensors);
  tensors.push_back({sizeof(qk_tensor), QK_FLOAT32, "SU", scales.data(), 1, {k}, {}});
  tensors.push_back({sizeof(qk_tensor), QK_FLOAT32, "SV", scales.data() + k, 1, {n}, {}});
  layer_ = pack(tensors);
}

double LayerWorkload::time_layer(int64_t m, bool own_workspace) const {
  return time_product(layer_, m, own_workspace);
}

double LayerWorkload::time_bare(int64_t m) const { return time_product(bare_, m, true); }

double LayerWorkload::time_transform(int64_t m, int64_t length) const {
  // Few rows stay in the L2 cache, as they would in a model. Many must not.
  const int64_t bytes = m * length * 2;
  const int copies = std::min(copies_to_rotate(2 * bytes), 16);
  const DeviceMemory x = random_array(DType{options_.type}, copies * m * length, -1, 1, 4);
  const DeviceMemory y = allocate(copies * bytes);
  check(cudaMemset(y.get(), 0xff, bytes));  // NaN
  const double microseconds =
      time_calls(copies, options_.milliseconds, [&](int copy, cudaStream_t stream) {
        const qk_hadamard_args args{.struct_size = sizeof args,
                                    .x_type = options_.type,
                                    .m = m,
                                    .length = length,
                                    .x = static_cast<char *>(x.get()) + copy * bytes,
                                    .y = static_cast<char *>(y.get()) + copy * bytes};
        check_status(qk_hadamard(context_, &args, stream));
      });
  check_rows(x, y, m, {length, length}, [&](const void *in, float *out) {
    const qk_hadamard_args row{sizeof row, options_.type, QK_FLOAT32, 0, 1, length, in, 0, out, 0};
    return qk_hadamard(cpu_.get(), &row, nullptr);
  });
  return microseconds;
}

std::pair<double, double> LayerWorkload::time_quantizing() const {
  const int64_t count = shape_.n * shape_.k;
  const DeviceMemory floats = allocate(count * 4);
  fill_gaussian<<<4096, 256>>>(static_cast<float *>(floats.get()), count);
  const std::vector<float> given = download<float>(floats, 0, count);
  const qk_tensor tensor{sizeof tensor,        QK_FLOAT32, nullptr, floats.get(), 2,
                         {shape_.n, shape_.k}, {}};
  const qk_quantize_args args{.struct_size = sizeof args, .weight = &tensor, .codebook = codebook_};

  qk_weights *made = nullptr;
  const auto start = std::chrono::steady_clock::now();
  check_status(qk_quantize_weights(context_, &args, nullptr, &made));
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  const Weights weights(made, qk_destroy_weights);

  check_status(qk_dequantize(made, &tensor, nullptr));
  const std::vector<float> found = download<float>(floats, 0, count);
  double error = 0;
  double size = 0;
  for (int64_t i = 0; i < count; ++i) {
    error += (found[i] - given[i]) * (found[i] - given[i]);
    size += given[i] * given[i];
  }
  return {time.count(), error / size};
}

LayerWorkload::Copies LayerWorkload::pack(const std::vector<qk_tensor> &tensors) const {
  const qk_part part{.struct_size = sizeof part,
                     .tensor_count = static_cast<int32_t>(tensors.size()),
                     .tensors = tensors.data()};
  const qk_pack_args args{.struct_size = sizeof args,
                          .layout = QK_LAYOUT_QUIP,
                          .parts = &part,
                          .part_count = 1,
                          .codebook = codebook_};
  Copies copies;
  qk_weights *weights = nullptr;
  check_status(qk_pack_weights(cpu_.get(), &args, nullptr, &weights));
  copies.on_cpu.reset(weights);
  check_status(qk_pack_weights(context_, &args, nullptr, &weights));
  copies.on_gpu.emplace_back(weights, qk_destroy_weights);

  const void *block = nullptr;
  int64_t size = 0;
  check_status(qk_get_block(weights, &block, &size));
  while (std::ssize(copies.on_gpu) < copies_to_rotate(size)) {
    void *copy = copies.blocks.emplace_back(allocate(size)).get();
    check(cudaMemcpy(copy, block, size, cudaMemcpyDefault));
    check_status(qk_attach_weights(context_, copy, size, QK_BLOCK_EARLY_READS, nullptr, &weights));
    copies.on_gpu.emplace_back(weights, qk_destroy_weights);
  }
  return copies;
}

double LayerWorkload::time_product(const Copies &copies, int64_t m, bool own_workspace) const {
  qk_gemm_args args{
      .struct_size = sizeof args, .x_type = options_.type, .m = m, .x = x_.get(), .y = y_.get()};
  qk_gemm_plan plan{.struct_size = sizeof plan};
  check_status(qk_plan_gemm(copies.on_gpu.front().get(), &args, &plan));
  args.workspace_size = own_workspace ? plan.workspace_size : 0;
  const DeviceMemory workspace = allocate(args.workspace_size);
  args.workspace = workspace.get();

  check(cudaMemset(y_.get(), 0xff, m * shape_.n * 2));  // NaN
  const double microseconds =
      time_calls(static_cast<int>(copies.on_gpu.size()), options_.milliseconds,
                 [&](int copy, cudaStream_t stream) {
                   check_status(qk_gemm(copies.on_gpu[copy].get(), &args, stream));
                 });
  check_rows(x_, y_, m, shape_, [&](const void *x, float *y) {
    const qk_gemm_args row{.struct_size = sizeof row,
                           .x_type = options_.type,
                           .y_type = QK_FLOAT32,
                           .m = 1,
                           .x = x,
                           .y = y};
    return qk_gemm(copies.on_cpu.get(), &row, nullptr);
  });
  return microseconds;
}

void LayerWorkload::check_rows(const DeviceMemory &all_x, const DeviceMemory &all_y, int64_t m,
                               Shape shape, const RowOnCpu &on_cpu) const {
  for (const int64_t row : {int64_t{0}, m - 1}) {
    const auto x = download<uint16_t>(all_x, row * shape.k, shape.k);
    const auto y = download<uint16_t>(all_y, row * shape.n, shape.n);
    std::vector<float> expected(shape.n);
    check_status(on_cpu(x.data(), expected.data()));
    double error = 0;
    double size = 0;
    for (int64_t i = 0; i < shape.n; ++i) {
      error = std::hypot(error, load_float(y.data(), DType{options_.type}, i) - expected[i]);
      size = std::hypot(size, expected[i]);
    }
    if (!(error <= size * (options_.type == QK_FLOAT16 ? 1e-3 : 5e-3))) {
      throw std::runtime_error("row " + std::to_string(row) + " of " + std::to_string(m) +
                               " is wrong: the relative error is " + std::to_string(error / size));
    }
  }
}

}  // namespace qk::bench
