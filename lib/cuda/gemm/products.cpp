#include "lib/cuda/gemm/products.h"

#include "lib/cuda/gemm/cublas_plan.h"
#include "lib/cuda/gemm/transposed_plan.h"
#include "lib/cuda/kernel_table.h"
#include "lib/cuda/runtime/runtime.h"
#include "lib/cuda/weights/dequantize.h"

namespace qk::cuda {

CudaProducts::CudaProducts(Device &device, const Options &options)
    : device_(device),
      constraints_{device.limits, options.cublas_min_m, options.forced_tiling},
      batch_invariant_(options.batch_invariant),
      loaded_(all_formats().size()),
      cublas_(options.cublas_min_m > 0 ? std::make_unique<Cublas>() : nullptr) {
  load_shared_kernels(device.limits);
}

int64_t CudaProducts::usual_workspace_bytes(const Options &options) {
  return options.cublas_min_m > 0 ? CublasPlan::kMaxWorkspace : 2 * TransposedPlan::kBudget;
}

// Threads that meet here only repeat each other.
void CudaProducts::prepare(FormatId format, qk_stream stream) {
  std::atomic<bool> &loaded = loaded_[static_cast<int>(format)];
  if (loaded) {
    return;
  }
  const BlockingScope scope(device_.index);
  require(stream == nullptr || !is_capturing(stream),
          "stream is capturing a graph, but this context has yet to load its ",
          traits_of(format).name, " kernels, which may wait for the device; pack or attach any ",
          "weights of that format before the capture");
  load_format_kernels(device_.limits, format);
  loaded = true;
}

int64_t CudaProducts::payload_bytes(const WeightFormat &format) const {
  return TileLayout(format).payload_bytes();
}

int64_t CudaProducts::max_workspace_bytes(const WeightFormat &format, int64_t max_m) const {
  return workspace_bound(constraints_, format, max_m);
}

GemmSummary CudaProducts::summarize(const PackedWeights &weights, const GemmCall &call) const {
  return plan_product(constraints_, problem_of(weights.format, call, batch_invariant_))->summary;
}

void CudaProducts::gemm(const PackedWeights &weights, const GemmCall &given, qk_stream stream) {
  const DeviceScope scope(device_.index);
  GemmCall call = given;
  const auto plan = plan_product(constraints_, problem_of(weights.format, call, batch_invariant_));
  const Pool::Buffer pooled =
      device_.provide_workspace(call, plan->summary.workspace_bytes, stream, kGemmWorkspaceQuery);
  plan->enqueue(weights, call, {stream, device_.dependent_launch, cublas_.get()});
}

void CudaProducts::dequantize(const PackedWeights &weights, const Matrix &out, qk_stream stream) {
  const DeviceScope scope(device_.index);
  enqueue_dequantize(weights, out, stream);
}

void CudaProducts::gather_rows(const PackedWeights &weights, const GatherCall &given,
                               qk_stream stream) {
  const DeviceScope scope(device_.index);
  GatherCall call = given;
  call.fault = device_.fault_record(call.fault, stream);
  enqueue_gather(weights, call, stream);
}

}  // namespace qk::cuda
