#include "lib/cpu/fusion.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "lib/cpu/element.h"
#include "lib/cpu/host_memory.h"

namespace qk::cpu {
namespace {

constexpr int64_t kChunkBudget = int64_t{24} << 20;  // malloc reuses less than 32 MiB
constexpr int64_t kFloatBytes = sizeof(float);

// Of a row, converted at a time.
constexpr int64_t kRunColumns = 512;
using Run = std::array<float, kRunColumns>;

// The workspace is:   normalized x | sums
struct Chunks {
  int64_t rows = 0;
  int64_t sums_at = 0;
  int64_t end = 0;

  Chunks(const WeightFormat &format, const GemmCall &call) {
    const int64_t x_bytes = call.norm_gain.data == nullptr ? 0 : format.k * kFloatBytes;
    const int64_t sums_bytes = call.activation.is_present() ? format.n * kFloatBytes : 0;
    if (x_bytes + sums_bytes > 0) {
      const int64_t fitting = std::max<int64_t>(kChunkBudget / (x_bytes + sums_bytes), 1);
      rows = ceil_div(call.x.rows, ceil_div(call.x.rows, fitting));
      sums_at = round_up(rows * x_bytes, kAllocationAlignment);
      end = sums_at + round_up(rows * sums_bytes, kAllocationAlignment);
    }
  }
};

// In double, which holds the square of any float, and the factor of any row.
void normalize_row(const KernelSet &kernels, const GemmCall &call, int64_t row, float *out) {
  const int64_t k = call.x.columns;
  kernels.widen(element(call.x, row, 0), call.x.type, k, out);
  const double squares =
      std::transform_reduce(out, out + k, 0.0, std::plus{}, [](double x) { return x * x; });
  const double factor = 1 / std::sqrt(squares / static_cast<double>(k) + call.norm_eps);
  Run gain;
  for (int64_t first = 0; first < k; first += kRunColumns) {
    const int64_t count = std::min(kRunColumns, k - first);
    kernels.widen(element(call.norm_gain, 0, first), call.norm_gain.type, count, gain.data());
    std::transform(out + first, out + first + count, gain.begin(), out + first,
                   [factor](float x, float g) { return static_cast<float>(x * factor * g); });
  }
}

// A run of y, from its row's sums.
void activate_run(const KernelSet &kernels, const GemmCall &call, bool gated, const float *sums,
                  int64_t row, int64_t first) {
  const int64_t count = std::min(kRunColumns, call.y.columns - first);
  const auto read = [&](const Matrix &term, int64_t term_row, int64_t column) {
    Run values{};
    if (term.data != nullptr) {
      kernels.widen(element(term, term_row, column), term.type, count, values.data());
    }
    return values;
  };
  const Run bias = read(call.bias, 0, first);
  const Run up_bias = gated ? read(call.bias, 0, call.y.columns + first) : Run{};
  Run y = read(call.addend, row, first);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t column = first + i;
    y[i] += gated ? activate(call.activation, sums[2 * column] + bias[i],
                             sums[2 * column + 1] + up_bias[i])
                  : activate(call.activation, sums[column] + bias[i]);
  }
  kernels.narrow(y.data(), count, call.y.type, element(call.y, row, first));
}

}  // namespace

int64_t fusion_workspace_bytes(const WeightFormat &format, const GemmCall &call) {
  return Chunks(format, call).end;
}

int64_t max_fusion_workspace_bytes(const WeightFormat &format, int64_t max_m) {
  const int64_t row_bytes = (format.k + format.n) * kFloatBytes;
  return std::min(max_m * row_bytes, std::max(kChunkBudget, row_bytes)) +
         int64_t{2} * kAllocationAlignment;
}

void run_fused(ThreadPool &pool, const KernelSet &kernels, const WeightFormat &format,
               const GemmCall &call, const std::function<void(const GemmCall &)> &multiply) {
  const Chunks chunks(format, call);
  if (chunks.end == 0) {
    multiply(call);
    return;
  }
  const Workspace memory(call.workspace, call.workspace_bytes, chunks.end, kGemmWorkspaceQuery);
  auto *workspace = static_cast<char *>(memory.data());

  for_each_chunk(call, chunks.rows, [&](const GemmCall &chunk, int64_t /*first_row*/) {
    const int64_t rows = chunk.x.rows;
    GemmCall product = chunk;
    product.norm_gain = {};
    product.activation = {};
    if (call.norm_gain.data != nullptr) {
      product.x = dense_matrix(workspace, DType::kFloat32, rows, format.k);
      pool.parallel_for(rows, [&](int64_t row) {
        normalize_row(kernels, chunk, row, static_cast<float *>(element(product.x, row, 0)));
      });
    }
    if (!call.activation.is_present()) {
      multiply(product);
      return;
    }
    product.y = dense_matrix(workspace + chunks.sums_at, DType::kFloat32, rows, format.n);
    product.bias = product.addend = {};
    multiply(product);
    const int64_t runs = ceil_div(chunk.y.columns, kRunColumns);
    pool.parallel_for(rows * runs, [&](int64_t task) {
      const auto *sums = static_cast<const float *>(element(product.y, task / runs, 0));
      activate_run(kernels, chunk, format.is_gated, sums, task / runs, task % runs * kRunColumns);
    });
  });
}

}  // namespace qk::cpu
