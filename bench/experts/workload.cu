#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>
#include <random>
#include <set>
#include <string>

#include "bench/experts/workload.h"
#include "bench/random.cuh"
#include "lib/core/formats/small_float.h"
#include "lib/core/formats/table.h"
#include "lib/core/matrix.h"

namespace qk::bench {
namespace {

constexpr int kSampledTokens = 3;  // the first, the middle one and the last
constexpr int kWindowStep = 64;    // from one expert's codes to the next's
constexpr int kWindowRows = 128;   // likewise of their scales, so that blocks stay whole

QK_HOST_DEVICE int64_t sampled_token(int64_t sample, int64_t tokens) {
  return sample * (tokens - 1) / (kSampledTokens - 1);
}

__device__ float value_of(const Matrices &w, int code) {
  switch (w.code_type) {
    case QK_CODES_E4M3:
      return E4M3::value(code);
    case QK_CODES_E2M1:
      return E2M1::value(code);
    case QK_CODES_NF4:
      return NF4::value(code);
    default:
      return static_cast<float>(code - (1 << (w.bits - 1)));
  }
}

// By a warp: one row of an expert's matrix times a row of x.
__device__ float dot(const Matrices &w, int expert, int64_t row, const Matrix &x, int64_t x_row) {
  const int64_t groups = ceil_div(w.k, w.group_size);
  float sum = 0;
  for (int column = threadIdx.x; column < w.k; column += warpSize) {
    const float value = value_of(w, w.codes[expert * kWindowStep + row * w.k + column]);
    const int64_t group =
        (expert * kWindowRows + row) * groups + column / static_cast<int>(w.group_size);
    sum += load_entry(w.scales, w.scale_type, group) * value * x.load(x_row, column);
  }
  for (int distance = warpSize / 2; distance > 0; distance /= 2) {
    sum += __shfl_xor_sync(~0U, sum, distance);
  }
  return sum;
}

// The grid is (columns of h, top k, samples).
__global__ void expect_h(Matrices up, bool is_oai, Matrix x, const int32_t *ids, Matrix h) {
  const int64_t token = sampled_token(blockIdx.z, x.rows);
  const int expert = ids[token * gridDim.y + blockIdx.y];
  float v = dot(up, expert, blockIdx.x, x, token);
  float u = dot(up, expert, gridDim.x + blockIdx.x, x, token);
  if (is_oai) {
    v = fminf(v, 7);
    u = fminf(fmaxf(u, -7), 7) + 1;
  }
  h.store(blockIdx.z * gridDim.y + blockIdx.y, blockIdx.x,
          v / (1 + expf(is_oai ? -1.702F * v : -v)) * u);
}

// The grid is (columns of y, samples).
__global__ void expect_y(Matrices down, Matrix h, const int32_t *ids, const float *weights,
                         int top_k, Matrix y, float2 *expected_and_found) {
  const int64_t token = sampled_token(blockIdx.y, y.rows);
  float sum = 0;
  for (int i = 0; i < top_k; ++i) {
    sum += weights[token * top_k + i] *
           dot(down, ids[token * top_k + i], blockIdx.x, h, blockIdx.y * top_k + i);
  }
  expected_and_found[blockIdx.y * gridDim.x + blockIdx.x] = {sum, y.load(token, blockIdx.x)};
}

// The arguments that pack one expert's window.
struct Window {
  Window(const Matrices &w, int expert, uint64_t flags)
      : tensors{{sizeof(qk_tensor),
                 QK_UINT8,
                 "codes",
                 const_cast<uint8_t *>(w.codes) + expert * kWindowStep,
                 2,
                 {w.n, w.k},
                 {}},
                {sizeof(qk_tensor),
                 static_cast<qk_dtype>(w.scale_type),
                 "scales",
                 static_cast<char *>(const_cast<void *>(w.scales)) +
                     expert * kWindowRows * ceil_div(w.k, w.group_size) * size_of(w.scale_type),
                 2,
                 {w.n, ceil_div(w.k, w.group_size)},
                 {}}} {
    part.struct_size = sizeof part;
    part.tensor_count = 2;
    part.tensors = tensors;
    args.struct_size = sizeof args;
    args.layout = QK_LAYOUT_PLAIN;
    args.parts = &part;
    args.part_count = 1;
    args.bits = w.bits;
    args.code_type = w.code_type;
    args.group_size = w.group_size;
    args.flags = flags;
  }

  qk_tensor tensors[2];
  qk_part part{};
  qk_pack_args args{};
};

}  // namespace

Routings::Routings(const Layer &layer, int64_t tokens, bool skewed)
    : tokens_(tokens),
      choices_(tokens * layer.top_k),
      ids_(nullptr, cudaFree),
      weights_(nullptr, cudaFree) {
  // The largest of independent logits are any k experts, with equal chances.
  std::mt19937 random(1);
  // With a skew, expert 0 takes every other token, and is not drawn.
  const int first = skewed && layer.top_k < layer.experts ? 1 : 0;
  std::vector<int32_t> all(layer.experts - first);
  std::iota(all.begin(), all.end(), first);
  std::vector<int32_t> ids;
  for (int64_t token = 0; token < kCount * tokens; ++token) {
    for (int i = 0; i < layer.top_k; ++i) {
      std::swap(all[i],
                all[std::uniform_int_distribution<int64_t>(i, std::ssize(all) - 1)(random)]);
    }
    const auto chosen = ids.insert(ids.end(), all.begin(), all.begin() + layer.top_k);
    if (first == 1 && token % 2 == 0) {
      *chosen = 0;
    }
  }
  for (auto call = ids.begin(); call != ids.end(); call += choices_) {
    mean_touched_ += static_cast<double>(std::set(call, call + choices_).size()) / kCount;
  }
  ids_ = upload(ids);
  weights_ = random_array(DType::kFloat32, kCount * choices_, 0, 2.0F / layer.top_k, 5);
}

const int32_t *Routings::ids(int call) const {
  return static_cast<const int32_t *>(ids_.get()) + call % kCount * choices_;
}

const float *Routings::weights(int call) const {
  return static_cast<const float *>(weights_.get()) + call % kCount * choices_;
}

MoeWorkload::MoeWorkload(qk_context *context, const Options &options, const Layer &layer, int bits)
    : options_(options),
      layer_(layer),
      up_(random_matrices(2 * layer.width, layer.hidden, bits)),
      down_(random_matrices(layer.hidden, layer.width, bits)),
      x_(options, DType{options.type}, layer.hidden),
      y_(allocate(std::ranges::max(options.batches) * layer.hidden *
                  size_of(DType{options.type}))) {
  for (int copy = copies_to_rotate(bare_bytes()); copy > 0; --copy) {
    copies_.emplace_back(pack(context), qk_destroy_experts);
  }
}

Matrices MoeWorkload::random_matrices(int64_t n, int64_t k, int bits) {
  const int64_t asked = layer_.is_gpt_oss && options_.format.bits == 0
                            ? options_.group_size.value_or(64)
                            : options_.group_size_for(bits);
  const int64_t group_size = asked > 0 ? std::min(asked, k) : k;
  const int64_t spare = layer_.experts * kWindowStep;
  const auto type = DType{options_.scale_type()};
  const auto keep = [this](DeviceMemory memory) {
    return tensors_.emplace_back(std::move(memory)).get();
  };
  const void *bytes = keep(random_codes(options_, bits, n * k + spare,
                                        options_.format.bits == 0 ? 1 : 0, 1 + tensors_.size()));
  const void *scales = keep(random_scales(options_, bits, n + layer_.experts * kWindowRows,
                                          ceil_div(k, group_size), 10 + tensors_.size()));
  return {n,          k,
          group_size, bits,
          type,       static_cast<const uint8_t *>(bytes),
          scales,     options_.format.code_type};
}

qk_experts *MoeWorkload::pack(qk_context *context) const {
  std::deque<Window> windows;
  std::vector<qk_expert> each(layer_.experts);
  for (int expert = 0; expert < layer_.experts; ++expert) {
    each[expert].struct_size = sizeof(qk_expert);
    each[expert].up = &windows.emplace_back(up_, expert, QK_WEIGHTS_GATED).args;
    each[expert].down = &windows.emplace_back(down_, expert, 0).args;
  }
  qk_experts_args args{};
  args.struct_size = sizeof args;
  args.count = static_cast<int32_t>(layer_.experts);
  args.activation = layer_.is_gpt_oss ? QK_ACTIVATION_SWIGLU_OAI : QK_ACTIVATION_SILU;
  args.experts = each.data();
  qk_experts *experts = nullptr;
  check_status(qk_pack_experts(context, &args, nullptr, &experts));
  return experts;
}

double MoeWorkload::time(const Routings &routings) const {
  qk_moe_args args = arguments(routings.tokens());
  args.workspace_size = plan(args.tokens).workspace_size;
  const DeviceMemory workspace = allocate(args.workspace_size);
  args.workspace = workspace.get();
  check(cudaMemset(y_.get(), 0xff,
                   args.tokens * layer_.hidden * size_of(DType{args.x_type})));  // NaN
  const auto calls = static_cast<int>(round_up(Routings::kCount, std::ssize(copies_)));
  const double microseconds =
      x_.time_reader(args.tokens, calls, [&](int call, cudaStream_t stream) {
        args.ids = routings.ids(call);
        args.weights = routings.weights(call);
        check_status(qk_moe(copies_[call % copies_.size()].get(), &args, stream));
      });
  check_result(routings, calls - 1);
  return microseconds;
}

qk_gemm_plan MoeWorkload::plan(int64_t tokens) const {
  const qk_moe_args args = arguments(tokens);
  qk_gemm_plan plan{};
  plan.struct_size = sizeof plan;
  check_status(qk_plan_moe(experts(), &args, &plan));
  return plan;
}

int64_t MoeWorkload::bare_bytes() const {
  int64_t bytes = 0;
  for (const Matrices &w : {up_, down_}) {
    bytes +=
        w.n * (ceil_div(w.k * w.bits, 8) + ceil_div(w.k, w.group_size) * size_of(w.scale_type));
  }
  return bytes * layer_.experts;
}

double MoeWorkload::size_ratio() const {
  qk_experts_info info{};
  info.struct_size = sizeof info;
  check_status(qk_get_experts_info(experts(), &info));
  return static_cast<double>(info.block_size) / static_cast<double>(bare_bytes());
}

qk_moe_args MoeWorkload::arguments(int64_t tokens) const {
  qk_moe_args args{};
  args.struct_size = sizeof args;
  args.x_type = options_.type;
  args.id_type = QK_INT32;
  args.top_k = static_cast<int32_t>(layer_.top_k);
  args.tokens = tokens;
  args.x_precision = options_.x_precision;
  args.x = x_.data();
  args.y = y_.get();
  return args;
}

void MoeWorkload::check_result(const Routings &routings, int call) const {
  const auto type = DType{options_.type};
  const int64_t tokens = routings.tokens();
  const auto top_k = static_cast<int>(layer_.top_k);
  std::vector<float2> samples(kSampledTokens * layer_.hidden);
  const DeviceMemory on_device = allocate(std::ssize(samples) * int{sizeof(float2)});
  const DeviceMemory between = allocate(kSampledTokens * top_k * layer_.width * int{sizeof(float)});
  const Matrix h =
      dense_matrix(between.get(), DType::kFloat32, kSampledTokens * top_k, layer_.width);
  expect_h<<<dim3(layer_.width, top_k, kSampledTokens), 32>>>(
      up_, layer_.is_gpt_oss, dense_matrix(x_.data(), type, tokens, layer_.hidden),
      routings.ids(call), h);
  expect_y<<<dim3(layer_.hidden, kSampledTokens), 32>>>(
      down_, h, routings.ids(call), routings.weights(call), top_k,
      dense_matrix(y_.get(), type, tokens, layer_.hidden), static_cast<float2 *>(on_device.get()));
  check(cudaGetLastError());
  check(cudaMemcpy(samples.data(), on_device.get(), samples.size() * sizeof(float2),
                   cudaMemcpyDefault));
  double error = 0;
  double size = 0;
  for (const auto [expected, found] : samples) {
    error += std::pow(found - expected, 2);
    size += std::pow(expected, 2);
  }
  const double relative = std::sqrt(error / size);
  const double allowed = std::max(type == DType::kBFloat16 ? 1e-2 : 2e-3,
                                  2 * rounded_x_error(plan(tokens).x_precision));
  if (!(relative < allowed)) {
    throw std::runtime_error(std::string(plan(tokens).kernel) + " is wrong with " +
                             std::to_string(tokens) + " tokens: the relative error is " +
                             std::to_string(relative));
  }
}

}  // namespace qk::bench
