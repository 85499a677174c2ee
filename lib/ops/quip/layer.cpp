#include "lib/ops/quip/layer.h"

#include <algorithm>
#include <bit>

#include "lib/core/error.h"
#include "lib/core/formats/codebook.h"

namespace qk {
namespace {

int64_t aligned(int64_t bytes) { return round_up(bytes, kAllocationAlignment); }

// The type of the bare product's x and y.
//
// 16-bit calls use float16, with each row scaled so that its peak becomes `peak`. U keeps a row's
// norm, so no output of the product can exceed peak * columns * the largest weight.
struct Middle {
  DType type = DType::kFloat32;
  float peak = 1;

  Middle(const WeightFormat &format, const Matrix &x) {
    constexpr float kLargestSum = 0x1p15F;
    constexpr float kLargestCodeword = 2.75F;
    constexpr float kLeastFloat16Peak =
        0x1p-5F;  // below it, a lone outlier would spread into subnormals
    const float largest_weight =
        kLargestCodeword * (format.traits().has_residual() ? 1 + 1 / format.residual_scale() : 1);
    const float safe_peak = kLargestSum / (largest_weight * static_cast<float>(x.columns));
    if (x.type != DType::kFloat32 && safe_peak >= kLeastFloat16Peak) {
      type = DType::kFloat16;
      peak = safe_peak;
    }
  }

  [[nodiscard]] bool is_scaled() const { return type == DType::kFloat16; }
};

int64_t row_bytes(const WeightFormat &format, DType type) {
  return (format.n + format.k) * size_of(type) + size_of(DType::kFloat32);
}

// A power of two fills the GPU in whole waves of CTAs, where equal chunks often would not.
int64_t chunk_rows_for(int64_t m, int64_t bytes_a_row) {
  const int64_t fitting = std::max<int64_t>(kLayerChunkBudget / bytes_a_row, 1);
  return m <= fitting ? m : static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(fitting)));
}

// The workspace is:   the product's x | its y | each row's peak | the product's own workspace
class LayerPlan {
 public:
  LayerPlan(const Weights &weights, const GemmCall &call)
      : weights_(weights),
        call_(call),
        middle_(weights.packed().format, call.x),
        chunk_rows_(chunk_rows_for(call.x.rows, row_bytes(weights.packed().format, middle_.type))),
        y_at_(aligned(chunk_rows_ * call.x.columns * size_of(middle_.type))),
        peaks_at_(y_at_ + aligned(chunk_rows_ * call.y.columns * size_of(middle_.type))),
        rest_at_(peaks_at_ + aligned(chunk_rows_ * size_of(DType::kFloat32))) {}

  [[nodiscard]] GemmSummary summary() const {
    GemmSummary whole = summarize_product(chunk_rows_);
    int64_t launches = launches_around(whole) * (call_.x.rows / chunk_rows_);
    if (const int64_t last_rows = call_.x.rows % chunk_rows_; last_rows != 0) {
      const GemmSummary last = summarize_product(last_rows);
      launches += launches_around(last);
      whole.workspace_bytes = std::max(whole.workspace_bytes, last.workspace_bytes);
    }
    return {"transforms + " + whole.kernel, launches, rest_at_ + whole.workspace_bytes};
  }

  void run(char *workspace, int64_t workspace_bytes, qk_stream stream) const {
    Backend &backend = weights_.backend();
    const LayerScales scales = weights_.layer_scales();
    auto *peaks = middle_.is_scaled() ? reinterpret_cast<float *>(workspace + peaks_at_) : nullptr;
    for_each_chunk(call_, chunk_rows_, [&](const GemmCall &chunk, int64_t /*first_row*/) {
      GemmCall product = product_of(chunk.x.rows);
      product.x.data = workspace;
      product.y.data = workspace + y_at_;
      product.workspace = workspace + rest_at_;
      product.workspace_bytes = workspace_bytes - rest_at_;

      backend.transforms().apply({.x = chunk.x,
                                  .y = product.x,
                                  .transposed = true,
                                  .factor = middle_.peak,
                                  .before = call_.transposed ? scales.outputs : scales.su,
                                  .peaks_removed = peaks},
                                 stream);
      backend.products().gemm(weights_.packed(), product, stream);
      backend.transforms().apply({.x = product.y,
                                  .y = chunk.y,
                                  .factor = 1 / middle_.peak,
                                  .after = call_.transposed ? scales.su : scales.outputs,
                                  .bias_factors = call_.transposed ? nullptr : scales.fuse_scales,
                                  .bias = call_.bias,
                                  .addend = chunk.addend,
                                  .peaks_restored = peaks},
                                 stream);
    });
  }

 private:
  // With null pointers, which are as well aligned as the real ones.
  [[nodiscard]] GemmCall product_of(int64_t rows) const {
    GemmCall product;
    product.x = dense_matrix(nullptr, middle_.type, rows, call_.x.columns);
    product.y = dense_matrix(nullptr, middle_.type, rows, call_.y.columns);
    product.transposed = call_.transposed;
    return product;
  }

  [[nodiscard]] GemmSummary summarize_product(int64_t rows) const {
    return weights_.backend().products().summarize(weights_.packed(), product_of(rows));
  }

  // A CPU launches nothing.
  static int64_t launches_around(const GemmSummary &product) {
    return product.launches == 0 ? 0 : product.launches + 2;
  }

  const Weights &weights_;
  const GemmCall &call_;
  Middle middle_;
  int64_t chunk_rows_;
  int64_t y_at_;
  int64_t peaks_at_;
  int64_t rest_at_;
};

}  // namespace

GemmSummary summarize_layer(const Weights &weights, const GemmCall &call) {
  return LayerPlan(weights, call).summary();
}

void run_layer(const Weights &weights, const GemmCall &call, qk_stream stream) {
  const LayerPlan plan(weights, call);
  const int64_t needed = plan.summary().workspace_bytes;
  if (call.workspace == nullptr) {
    const Temporary lent = weights.backend().lend(needed, stream);
    plan.run(static_cast<char *>(lent.get()), needed, stream);
    return;
  }
  require_workspace_bytes(call.workspace_bytes, needed, kGemmWorkspaceQuery);
  plan.run(static_cast<char *>(call.workspace), call.workspace_bytes, stream);
}

int64_t max_layer_workspace_bytes(const WeightFormat &format, int64_t max_m) {
  const int64_t widest_row = row_bytes(format, DType::kFloat32);
  const int64_t chunk_bytes = std::min(max_m * widest_row, std::max(kLayerChunkBudget, widest_row));
  return chunk_bytes + int64_t{3} * kAllocationAlignment;
}

void dequantize_layer(const Weights &weights, const Matrix &out, qk_stream stream) {
  Backend &backend = weights.backend();
  const LayerScales scales = weights.layer_scales();
  const int64_t bytes = aligned(out.rows * out.columns * size_of(DType::kFloat32));
  const Temporary lent = backend.lend(2 * bytes, stream);
  const Matrix bare = dense_matrix(lent.get(), DType::kFloat32, out.rows, out.columns);
  const Matrix columns =
      dense_matrix(static_cast<char *>(lent.get()) + bytes, DType::kFloat32, out.columns, out.rows);
  backend.products().dequantize(weights.packed(), bare, stream);
  backend.transforms().apply({.x = bare, .y = columns.transposed(), .after = scales.su}, stream);
  backend.transforms().apply({.x = columns, .y = out.transposed(), .after = scales.outputs},
                             stream);
}

}  // namespace qk
