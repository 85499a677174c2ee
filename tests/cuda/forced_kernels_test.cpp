// Every instantiation of both families, forced in turn, so that none is reachable only through the
// planner's choices. The mma.sync kernels that older cards use run on Hopper too.

#include "lib/api/handles.h"
#include "lib/cuda/cuda_backend.h"
#include "lib/cuda/kernel_table.h"
#include "tests/support/backends.h"
#include "tests/support/product.h"
#include "tests/support/random.h"

namespace qk::test {
namespace {

// A context whose products all take `tiling`.
struct ForcedContext {
  cuda::Tiling tiling;
  cuda::DeviceLimits limits = cuda::load_kernels(0);
  qk_context context{cuda::make_backend(
      {.planner = [this](const cuda::DeviceLimits &, const cuda::Problem &problem) {
        return cuda::plan_with_tiling(problem, tiling);
      }})};
};

// Random weights that need this variant, with ragged edges.
WeightsSpec weights_for(const cuda::Variant &variant, Random &random) {
  WeightsSpec spec{.n = random.integer(130, 400),
                   .k = 8 * random.integer(50, 180),
                   .bits = bits_of(variant.codec),
                   .scale_type = random.pick({QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32}),
                   .zeros = random.pick({Zeros::kNone, Zeros::kInteger}),
                   .seed = random.bits()};
  if (variant.mode == cuda::ScaleMode::kChannel) {
    spec.group_size = QK_PER_CHANNEL;
  } else if (variant.mode == cuda::ScaleMode::kGeneral) {
    spec.group_size = random.pick<int64_t>({16, 32, 64, 128, QK_PER_CHANNEL});
    if (spec.group_size == 128 || spec.group_size == QK_PER_CHANNEL || random.one_in(2)) {
      spec.offset_type = random.pick({QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32});
    }
  }
  return spec;
}

CallSpec call_for(const cuda::Variant &variant, Random &random) {
  CallSpec call{.m = random.integer(1, 5 * variant.x_rows / 2),
                .x_type = static_cast<qk_dtype>(variant.x_type),
                .bias_type = random.pick<qk_dtype>({0, QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32}),
                .x_mean = random.pick({0.0, 4.0}),
                .seed = random.bits()};
  if (random.one_in(3)) {
    call.y_type = random.pick<qk_dtype>({0, QK_FLOAT32});
    call.addend = random.pick({Addend::kNone, Addend::kSeparate, Addend::kInPlace});
    call.x_gap = random.integer(0, 8);
    call.y_gap = random.integer(0, 3);
    call.y_shift = random.integer(0, 1);
  }
  return call;
}

cuda::Tiling mma_tiling(const cuda::Variant &variant, const WeightsSpec & /*spec*/, bool split,
                        Random &random) {
  return cuda::mma::Tiling{
      .x_rows = variant.x_rows,
      .team_warps = static_cast<int>(random.integer(1, 3)),
      .teams = cuda::mma::scales_weights(variant.x_rows) ? 1 : random.pick({1, 2}),
      .cluster = split ? random.pick({2, 3, cuda::kMaxCluster}) : 1};
}

// Few blocks and short rings, so that blocks take several tasks and the rings wrap.
cuda::Tiling wgmma_tiling(const cuda::Variant &variant, const WeightsSpec &spec, bool split,
                          Random &random) {
  const int tiles = static_cast<int>(spec.k / cuda::kTileColumns);
  const int teams =
      split && cuda::wgmma::slot_panels(variant.x_rows) == 2 ? random.pick({1, 2}) : 1;
  const int bands = static_cast<int>(
      random.integer(1, cuda::wgmma::budget_for(variant.x_rows).max_consumers / teams));
  const auto cluster = random.integer(3 - teams, std::min(tiles / teams, cuda::kMaxCluster));
  const auto parts = static_cast<int>(ceil_div(spec.n, int64_t{bands} * cuda::kBandRows));
  const bool paired = !split && cuda::wgmma::can_pair(variant.x_rows) && parts % 2 == 0;
  return cuda::wgmma::Tiling{.x_rows = variant.x_rows,
                             .parts = parts,
                             .cluster = split ? static_cast<int>(cluster) : 1,
                             .blocks = paired ? 2 : static_cast<int>(random.integer(1, 3)),
                             .weight_slots = 2 * teams,
                             .x_slots = random.pick({2, 3}) * teams,
                             .teams = teams,
                             .paired = paired};
}

template <typename Args, typename MakeTiling>
void check_family(ForcedContext &forced, const std::vector<cuda::Instantiation<Args>> &family,
                  MakeTiling make_tiling, int bits, DType x_type) {
  Random random(bits + static_cast<int>(x_type));
  for (const auto &[variant, kernel] : family) {
    if (bits_of(variant.codec) != bits || variant.x_type != x_type) {
      continue;
    }
    for (const bool split : {false, true}) {
      const WeightsSpec spec = weights_for(variant, random);
      const CallSpec call = call_for(variant, random);
      forced.tiling = make_tiling(variant, spec, split && forced.limits.has_clusters, random);

      const PlainWeights plain = random_weights(spec);
      const OwnedWeights weights = pack(&forced.context, plain);
      REQUIRE(cuda::TileLayout(weights->weights.packed().format).mode == variant.mode);
      const Product product(&forced.context, weights.get(), call);
      CAPTURE(spec, call, plan_of(weights.get(), product.args).kernel);
      const HostMatrix first = product.run();
      const std::string fault = product.fault(plain);
      INFO(fault);
      REQUIRE(fault.empty());
      product.reset();
      REQUIRE((product.run() == first));
    }
  }
}

void check_mma(int bits, DType x_type) {
  ForcedContext forced;
  check_family(forced, cuda::mma_kernels(), mma_tiling, bits, x_type);
}

void check_wgmma(int bits, DType x_type) {
  ForcedContext forced;
  if (!forced.limits.has_wgmma) {
    SKIP("wgmma needs a Hopper card, and code for sm_90a");
  }
  check_family(forced, cuda::wgmma_kernels(), wgmma_tiling, bits, x_type);
}

// Several tests, so that they can run side by side under a sanitizer.
CUDA_TEST("every mma kernel for int4 and float16", "[kernels]") { check_mma(4, DType::kFloat16); }
CUDA_TEST("every mma kernel for int4 and bfloat16", "[kernels]") { check_mma(4, DType::kBFloat16); }
CUDA_TEST("every mma kernel for int8 and float16", "[kernels]") { check_mma(8, DType::kFloat16); }
CUDA_TEST("every mma kernel for int8 and bfloat16", "[kernels]") { check_mma(8, DType::kBFloat16); }
CUDA_TEST("every wgmma kernel for int4 and float16", "[kernels]") {
  check_wgmma(4, DType::kFloat16);
}
CUDA_TEST("every wgmma kernel for int4 and bfloat16", "[kernels]") {
  check_wgmma(4, DType::kBFloat16);
}
CUDA_TEST("every wgmma kernel for int8 and float16", "[kernels]") {
  check_wgmma(8, DType::kFloat16);
}
CUDA_TEST("every wgmma kernel for int8 and bfloat16", "[kernels]") {
  check_wgmma(8, DType::kBFloat16);
}

}  // namespace
}  // namespace qk::test
