// Entry points for products.

#include "lib/ops/gemm.h"

#include "lib/api/boundary.h"
#include "lib/api/handles.h"
#include "lib/api/requests.h"
#include "lib/core/formats/integer.h"

using qk::api::checked;
using qk::api::guarded;
using qk::api::read_struct;

namespace {

template <typename Wanted>
void flat_gemm(const qk_weights *weights, qk_dtype dtype, int64_t m, const void *x,
               const void *bias, void *y, qk_stream stream) {
  const qk::Weights &ours = checked(weights, "weights").weights;
  const qk::WeightFormat &format = ours.packed().format;
  static const qk::FormatId wanted = qk::id_of<Wanted>();
  qk::require(format.id == wanted || (!Wanted::kTraits.is_scalar() && !format.traits().is_scalar()),
              "weights has ", format.traits().name, " codes, but this call takes ",
              Wanted::kTraits.name, "; qk_gemm takes any");
  qk::require(dtype == QK_FLOAT16 || dtype == QK_BFLOAT16, "dtype is ", qk::DType{dtype},
              ", but must be float16 or bfloat16");
  qk_gemm_args args{};
  args.x_type = dtype;
  args.m = m;
  args.x = x;
  args.bias = bias;
  args.y = y;
  qk::gemm(ours, args, stream);
}

}  // namespace

void qk::api::write_plan(const GemmSummary &summary, qk_gemm_plan *plan) {
  const auto launches = static_cast<int32_t>(std::min<int64_t>(summary.launches, INT32_MAX));
  qk_gemm_plan result{
      0, launches, summary.workspace_bytes, {}, static_cast<qk_x_precision>(summary.x_precision)};
  // The name ends with a zero even in a struct that ends inside it.
  constexpr size_t kNameAt = offsetof(qk_gemm_plan, kernel);
  const size_t size =
      std::clamp(checked_struct_size(plan, "plan"), kNameAt + 1, kNameAt + sizeof result.kernel);
  summary.kernel.copy(result.kernel, size - kNameAt - 1);
  write_struct(result, plan, "plan");
}

qk_status qk_gemm(const qk_weights *weights, const qk_gemm_args *args, qk_stream stream) {
  return guarded(__func__, [&] {
    const qk::Weights &ours = checked(weights, "weights").weights;
    qk::gemm(ours, read_struct(args, "args"), stream);
  });
}

qk_status qk_gemm_w4a16(const qk_weights *weights, qk_dtype dtype, int64_t m, const void *x,
                        const void *bias, void *y, qk_stream stream) {
  return guarded(__func__, [&] { flat_gemm<qk::Int4>(weights, dtype, m, x, bias, y, stream); });
}

qk_status qk_gemm_w8a16(const qk_weights *weights, qk_dtype dtype, int64_t m, const void *x,
                        const void *bias, void *y, qk_stream stream) {
  return guarded(__func__, [&] { flat_gemm<qk::Int8>(weights, dtype, m, x, bias, y, stream); });
}

qk_status qk_matvec_e8p(const qk_weights *weights, qk_dtype dtype, int64_t m, const void *x,
                        const void *bias, void *y, qk_stream stream) {
  return guarded(__func__, [&] { flat_gemm<qk::E8P>(weights, dtype, m, x, bias, y, stream); });
}

qk_status qk_plan_gemm(const qk_weights *weights, const qk_gemm_args *args, qk_gemm_plan *plan) {
  return guarded(__func__, [&] {
    const qk::Weights &ours = checked(weights, "weights").weights;
    const qk::GemmSummary summary = qk::summarize_gemm(ours, read_struct(args, "args"));
    qk::api::write_plan(summary, plan);
  });
}
