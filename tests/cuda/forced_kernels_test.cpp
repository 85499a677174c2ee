// Every instantiation of each family, forced in turn, so that none is reachable only through the
// planner's choices. The mma.sync kernels that older cards use run on Hopper too.

#include "lib/api/handles.h"
#include "lib/cuda/cuda_backend.h"
#include "lib/cuda/kernel_table.h"
#include "tests/formats/uneven.h"
#include "tests/support/any_format.h"
#include "tests/support/backends.h"
#include "tests/support/product.h"
#include "tests/support/random.h"

namespace qk::test {
namespace {

// A context whose products all take `tiling`.
struct ForcedContext {
  cuda::Tiling tiling;
  cuda::DeviceLimits limits = cuda::query_limits(0);
  qk_context context{cuda::make_backend({.forced_tiling = &tiling})};
};

// A value that 16 bits do not hold is off by the same amount wherever it is used, and x with a
// large mean adds those up. The library's tables are rounded so that they cancel; Uneven4 is not.
CallSpec call_for(FormatId id, const cuda::Variant &variant, Random &random) {
  CallSpec call{.m = random.integer(1, 5 * variant.x_rows / 2),
                .x_type = static_cast<qk_dtype>(variant.x_type),
                .bias_type = random.pick<qk_dtype>({0, QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32}),
                .x_mean = random.pick({0.0, id == id_of<Uneven4>() ? 0.0 : 4.0}),
                .seed = random.bits()};
  call.addend = random.pick({Addend::kNone, Addend::kSeparate, Addend::kInPlace});
  if (random.one_in(3)) {
    call.y_type = random.pick<qk_dtype>({0, QK_FLOAT32});
    call.x_gap = random.integer(0, 8);
    call.y_gap = random.integer(0, 3);
    call.y_shift = random.integer(0, 1);
  }
  return call;
}

void fuse(CallSpec &call, Random &random) {
  call.norm_gain_type = random.pick<qk_dtype>({0, QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32});
  call.activation = random.pick<qk_activation>({QK_ACTIVATION_SILU, QK_ACTIVATION_GELU});
  call.x_mean = 0;
}

cuda::Tiling gemv_tiling(const cuda::Variant &variant, const WeightFormat &format, bool split,
                         Random &random) {
  const int tiles = cuda::TileLayout(format).tiles;
  return cuda::gemv::Tiling{
      .x_rows = variant.x_rows,
      .slice_warps = static_cast<int>(random.integer(1, 2)),
      .k_slices = split ? static_cast<int>(random.integer(2, std::min(tiles, 6))) : 1};
}

cuda::Tiling mma_tiling(const cuda::Variant &variant, const WeightFormat & /*format*/, bool split,
                        Random &random) {
  return cuda::mma::Tiling{
      .x_rows = variant.x_rows,
      .slice_warps = static_cast<int>(random.integer(1, 3)),
      .k_slices = cuda::mma::scales_weights(variant.x_rows) ? 1 : random.pick({1, 2}),
      .cluster = split ? random.pick({2, 3, cuda::kMaxCluster}) : 1,
      .byte_x = variant.byte_x};
}

// Few CTAs and short rings, so that CTAs take several tasks and the rings wrap.
cuda::Tiling wgmma_tiling(const cuda::Variant &variant, const WeightFormat &format, bool split,
                          Random &random) {
  const int tiles = static_cast<int>(format.k / cuda::kTileColumns);
  const int k_slices = split ? std::min(random.pick({1, 2, tiles >= 4 ? 4 : 2}),
                                        cuda::max_k_slices(variant.x_rows, variant.byte_x))
                             : 1;
  const int bands = static_cast<int>(random.integer(
      1,
      cuda::wgmma::budget_for(variant.x_rows, variant.byte_x, variant.mode).max_bands / k_slices));
  const auto cluster =
      random.integer(k_slices == 1 ? 2 : 1, std::min(tiles / k_slices, cuda::kMaxCluster));
  const auto n_tasks = static_cast<int>(ceil_div(format.n, int64_t{bands} * cuda::kBandRows));
  const bool paired = !split && cuda::wgmma::can_pair(variant.x_rows) && n_tasks % 2 == 0;
  return cuda::wgmma::Tiling{.x_rows = variant.x_rows,
                             .n_tasks = n_tasks,
                             .cluster = split ? static_cast<int>(cluster) : 1,
                             .ctas = paired ? 2 : static_cast<int>(random.integer(1, 3)),
                             .weight_stages = 2 * k_slices,
                             .x_stages = random.pick({2, 3}) * k_slices,
                             .k_slices = k_slices,
                             .paired = paired,
                             .byte_x = variant.byte_x};
}

void check_twice(qk_context *context, const qk_weights *weights, const PlainWeights &plain,
                 const CallSpec &call) {
  const Product product(context, weights, call);
  CAPTURE(call, plan_of(weights, product.args).kernel);
  const HostMatrix first = product.run();
  const std::string fault = product.fault(plain);
  INFO(fault);
  REQUIRE(fault.empty());
  if (!is_brief()) {
    product.reset();
    REQUIRE((product.run() == first));
  }
}

// Quantizing changes none of it: each tile has whole numbers up to the rule's largest code, times a
// power of two, which only FP8 can vary along a row.
HostMatrix x_of_whole_codes(const CallSpec &call, int64_t k, XPrecision precision, Random &random) {
  const bool is_fp8 = precision == XPrecision::kFp8;
  const int64_t top = is_fp8 ? 7 : 127;
  HostMatrix x = blank_matrix(call.x_type, call.m, k);
  x.fill([&](int64_t row, int64_t column) {
    const int64_t code = column % cuda::kTileColumns == 0 ? top : random.integer(-top, top);
    const int64_t halvings = row % 3 + (is_fp8 ? 2 + (row + column / cuda::kTileColumns) % 2 : 6);
    return std::ldexp(static_cast<double>(code), -static_cast<int>(halvings));
  });
  return x;
}

// Against a kernel for 16-bit x, row by row. FP8 tensor cores keep 14 bits of a sum.
template <typename MakeTiling>
void check_byte_kernel(ForcedContext &forced, const cuda::Variant &variant, MakeTiling make_tiling,
                       FormatId id, bool split, Random &random) {
  const XPrecision precision = traits_of(id).byte_x.precision;
  const AnyShape shape{.gated = random.one_in(4), .in_blocks = cuda::x_has_groups(variant.mode)};
  const auto format_of = [](const AnyWeights &any) { return any.packed->weights.packed().format; };
  AnyWeights weights;
  do {
    weights = random_weights(&forced.context, id, variant.mode, random, shape);
  } while (!takes_byte_x(forced.limits, format_of(weights), variant.x_type, precision));
  CallSpec call = call_for(id, variant, random);
  call.activation = shape.gated ? QK_ACTIVATION_SILU : 0;
  Product product(&forced.context, weights.packed.get(), call,
                  x_of_whole_codes(call, format_of(weights).k, precision, random));
  forced.tiling = cuda::gemv::Tiling{};
  const HostMatrix expected = product.run();

  forced.tiling = make_tiling(variant, format_of(weights), split, random);
  product.args.x_precision = static_cast<qk_x_precision>(precision);
  CAPTURE(weights.description, call, plan_of(product.packed, product.args).kernel);
  REQUIRE(plan_of(product.packed, product.args).x_precision == product.args.x_precision);
  product.reset();
  const HostMatrix y = product.run();
  for (int64_t row = 0; row < y.rows; ++row) {
    double error = 0;
    double size = 0;
    for (int64_t column = 0; column < y.columns; ++column) {
      error = std::hypot(error, y.at(row, column) - expected.at(row, column));
      size = std::hypot(size, expected.at(row, column));
    }
    CAPTURE(row);
    REQUIRE(error < 1e-2 * size);
  }
  if (!is_brief()) {
    product.reset();
    REQUIRE((product.run() == y));
  }
}

template <typename Args, typename MakeTiling>
void check_family(ForcedContext &forced, const cuda::Family<Args> &family, MakeTiling make_tiling,
                  FormatId id) {
  REQUIRE_FALSE(family.empty());
  Random random(static_cast<int>(id));
  constexpr bool kIsGemv = std::is_same_v<Args, cuda::gemv::Args>;
  // In a brief run, the two types of x share the split and the whole k between them.
  const DType splitting_type = static_cast<int>(id) % 2 == 0 ? DType::kFloat16 : DType::kBFloat16;
  for (const auto &[variant, kernel] : family) {
    for (const bool split : {false, true}) {
      if (is_brief() && !kIsGemv && split != (variant.x_type == splitting_type)) {
        continue;
      }
      if (variant.byte_x) {
        check_byte_kernel(forced, variant, make_tiling, id, split && forced.limits.has_clusters,
                          random);
        continue;
      }
      const bool fused = random.one_in(3);
      const bool gated = fused && !random.one_in(3);
      const auto [packed, reference, description] =
          random_weights(&forced.context, id, variant.mode, random, {.gated = gated});
      const WeightFormat &format = packed->weights.packed().format;
      INFO(description);
      REQUIRE(cuda::TileLayout(format).mode == variant.mode);
      forced.tiling =
          make_tiling(variant, format, split && (forced.limits.has_clusters || kIsGemv), random);
      CallSpec call = call_for(id, variant, random);
      if (format.repeats_rounding_errors()) {
        call.x_mean = 0;  // the planner keeps such weights from the kernels that round them
      }
      if (fused) {
        fuse(call, random);
      }
      check_twice(&forced.context, packed.get(), reference, call);
    }
  }
}

CUDA_FORMAT_TEST("every gemv kernel", "[kernels]") {
  ForcedContext forced;
  check_family(forced, cuda::kernels_of(format_id).gemv, gemv_tiling, format_id);
}

CUDA_FORMAT_TEST("the gemv kernels' path for one row", "[kernels]") {
  ForcedContext forced;
  Random random(static_cast<int>(format_id));
  for (int round = 0; round < 12 && traits_of(format_id).scale_modes.general; ++round) {
    const bool fused = round % 3 == 0;
    const auto [packed, reference, description] =
        random_weights(&forced.context, format_id, ScaleMode::kGeneral, random, {.gated = fused});
    const WeightFormat &format = packed->weights.packed().format;
    const cuda::Variant variant{round % 2 == 0 ? DType::kFloat16 : DType::kBFloat16,
                                ScaleMode::kGeneral, cuda::kPatchXRows};
    auto tiling =
        std::get<cuda::gemv::Tiling>(gemv_tiling(variant, format, random.one_in(2), random));
    tiling.one_row = cuda::gemv::suits_one_row(format, cuda::TileLayout(format));
    forced.tiling = tiling;
    CallSpec call = call_for(format_id, variant, random);
    call.m = 1;
    call.x_mean = 0;
    if (fused) {
      fuse(call, random);
    }
    INFO(description);
    check_twice(&forced.context, packed.get(), reference, call);
  }
}

CUDA_FORMAT_TEST("every mma.sync kernel", "[kernels]") {
  ForcedContext forced;
  check_family(forced, cuda::kernels_of(format_id).mma, mma_tiling, format_id);
}

CUDA_FORMAT_TEST("every wgmma kernel", "[kernels]") {
  ForcedContext forced;
  if (!forced.limits.has_wgmma) {
    SKIP("wgmma needs a Hopper card, and code for sm_90a");
  }
  check_family(forced, cuda::kernels_of(format_id).wgmma, wgmma_tiling, format_id);
}

// These follow m alone. Each reads the records of every mode.
CUDA_FORMAT_TEST("every transposed kernel", "[kernels]") {
  const auto &family = cuda::kernels_of(format_id).transposed;
  REQUIRE_FALSE(family.empty());
  Random random(static_cast<int>(format_id));
  qk_context without_wgmma{cuda::make_backend({.wgmma = false})};
  for (const auto &[variant, kernel] : family) {
    qk_context *chosen = cuda::transposed::uses_wgmma(variant.x_rows) ? context : &without_wgmma;
    for (const auto mode : {ScaleMode::kChannel, ScaleMode::kTile, ScaleMode::kGeneral}) {
      if (traits_of(format_id).scale_modes.has(mode)) {
        const auto [packed, reference, description] =
            random_weights(chosen, format_id, mode, random);
        CallSpec call = call_for(format_id, variant, random);
        call.transposed = true;
        call.m =
            random.integer(variant.x_rows / 4 + 1, variant.x_rows * (variant.x_rows == 16 ? 1 : 2));
        INFO(description);
        check_twice(chosen, packed.get(), reference, call);
      }
    }
  }
}

}  // namespace
}  // namespace qk::test
