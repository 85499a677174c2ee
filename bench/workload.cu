#include <algorithm>
#include <chrono>
#include <cmath>
#include <string>

#include "bench/random.cuh"
#include "bench/timing.h"
#include "bench/workload.h"

namespace qk::bench {
namespace {

constexpr int kSamples = 2048;

struct Operands {
  Shape shape;
  int64_t m;
  int64_t group_columns;
  int middle_code;
  DType type;
  const uint8_t *codes;
  const void *scales;
  const uint8_t *zeros;
  const void *x;
  const void *y;
};

// A warp recomputes one random output from the plain tensors, in double precision.
__global__ void sample_outputs(Operands in, double2 *expected_and_found) {
  const auto [n, k] = in.shape;
  const auto row = static_cast<int64_t>(static_cast<double>(uniform(blockIdx.x, 8)) * n);
  const auto x_row = static_cast<int64_t>(static_cast<double>(uniform(blockIdx.x, 9)) * in.m);
  double sum = 0;
  for (int64_t column = threadIdx.x; column < k; column += warpSize) {
    const int64_t group = row * ceil_div(k, in.group_columns) + column / in.group_columns;
    const int zero = in.zeros == nullptr ? in.middle_code : in.zeros[group];
    sum += double{load_float(in.scales, in.type, group)} * (in.codes[row * k + column] - zero) *
           load_float(in.x, in.type, x_row * k + column);
  }
  for (int distance = warpSize / 2; distance > 0; distance /= 2) {
    sum += __shfl_xor_sync(~0U, sum, distance);
  }
  if (threadIdx.x == 0) {
    expected_and_found[blockIdx.x] = {sum, load_float(in.y, in.type, x_row * n + row)};
  }
}

template <typename Element>
std::vector<Element> download(const void *memory, int64_t count) {
  std::vector<Element> host(count);
  check(cudaMemcpy(host.data(), memory, count * sizeof(Element), cudaMemcpyDefault));
  return host;
}

int64_t columns_in_group(int64_t group_size, int64_t k) { return group_size > 0 ? group_size : k; }

}  // namespace

Workload::Workload(qk_context *context, const Options &options, Shape shape, int bits)
    : context_(context),
      options_(options),
      shape_(shape),
      bits_(bits),
      group_columns_(columns_in_group(options.group_size_for(bits), shape.k)),
      groups_(ceil_div(shape.k, group_columns_)),
      codes_(random_array(DType::kUInt8, shape.n * shape.k, 0, std::ldexp(1.0F, bits), 1)),
      scales_(random_array(DType{options.type}, shape.n * groups_, std::ldexp(0.05F, -bits),
                           std::ldexp(0.15F, -bits), 2)),
      zeros_(options.zeros
                 ? random_array(DType::kUInt8, shape.n * groups_, 0, std::ldexp(1.0F, bits), 3)
                 : DeviceMemory(nullptr, cudaFree)),
      x_(random_array(DType{options.type}, std::ranges::max(options.batches) * shape.k, -1, 1, 4)),
      y_(allocate(std::ranges::max(options.batches) * shape.n * 2)) {
  for (int copy = copies_to_rotate(bare_bytes()); copy > 0; --copy) {
    copies_.push_back(pack(codes_.get(), scales_.get(), zeros_.get()));
  }
}

double Workload::time(int64_t m) const {
  const qk_gemm_args args = arguments(m);
  check(cudaMemset(y_.get(), 0xff, m * shape_.n * 2));  // NaN
  const double microseconds = time_calls(
      static_cast<int>(copies_.size()), options_.milliseconds, [&](int copy, cudaStream_t stream) {
        check_status(qk_gemm(copies_[copy].get(), &args, stream));
      });
  check_result(m);
  return microseconds;
}

qk_gemm_plan Workload::plan(int64_t m) const {
  const qk_gemm_args args = arguments(m);
  qk_gemm_plan plan{.struct_size = sizeof plan};
  check_status(qk_plan_gemm(copies_.front().get(), &args, &plan));
  return plan;
}

double Workload::time_packing() const {
  auto codes = download<uint8_t>(codes_.get(), shape_.n * shape_.k);
  auto scales = download<uint16_t>(scales_.get(), shape_.n * groups_);
  auto zeros = download<uint8_t>(zeros_.get(), zeros_ ? shape_.n * groups_ : 0);
  const auto start = std::chrono::steady_clock::now();
  const Weights weights = pack(codes.data(), scales.data(), zeros_ ? zeros.data() : nullptr);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double Workload::size_ratio() const {
  int64_t size = 0;
  check_status(qk_get_block(copies_.front().get(), nullptr, &size));
  return static_cast<double>(size) / static_cast<double>(bare_bytes());
}

Workload::Weights Workload::pack(void *codes, void *scales, void *zeros) const {
  const qk_tensor tensors[] = {
      {sizeof(qk_tensor), QK_UINT8, "codes", codes, 2, {shape_.n, shape_.k}, {}},
      {sizeof(qk_tensor), options_.type, "scales", scales, 2, {shape_.n, groups_}, {}},
      {sizeof(qk_tensor), QK_UINT8, "zeros", zeros, 2, {shape_.n, groups_}, {}}};
  const qk_part part{
      .struct_size = sizeof part, .tensor_count = zeros == nullptr ? 2 : 3, .tensors = tensors};
  const qk_pack_args args{.struct_size = sizeof args,
                          .layout = QK_LAYOUT_PLAIN,
                          .parts = &part,
                          .part_count = 1,
                          .bits = bits_,
                          .group_size = options_.group_size_for(bits_)};
  qk_weights *weights = nullptr;
  check_status(qk_pack_weights(context_, &args, nullptr, &weights));
  return {weights, qk_destroy_weights};
}

qk_gemm_args Workload::arguments(int64_t m) const {
  return {.struct_size = sizeof(qk_gemm_args),
          .x_type = options_.type,
          .m = m,
          .x = x_.get(),
          .y = y_.get()};
}

int64_t Workload::bare_bytes() const {
  return shape_.n * (ceil_div(shape_.k * bits_, 8) + groups_ * (zeros_ ? 3 : 2));
}

void Workload::check_result(int64_t m) const {
  const DeviceMemory samples = allocate(kSamples * sizeof(double2));
  sample_outputs<<<kSamples, 32>>>(
      {shape_, m, group_columns_, 1 << (bits_ - 1), DType{options_.type},
       static_cast<uint8_t *>(codes_.get()), scales_.get(), static_cast<uint8_t *>(zeros_.get()),
       x_.get(), y_.get()},
      static_cast<double2 *>(samples.get()));
  check(cudaGetLastError());
  double error = 0;
  double size = 0;
  for (const auto [expected, found] : download<double2>(samples.get(), kSamples)) {
    error = std::hypot(error, found - expected);
    size = std::hypot(size, expected);
  }
  if (!(error <= size * (options_.type == QK_FLOAT16 ? 1e-3 : 5e-3))) {
    throw std::runtime_error(std::string(plan(m).kernel) + " is wrong at m = " + std::to_string(m) +
                             ": the relative error is " + std::to_string(error / size));
  }
}

}  // namespace qk::bench
