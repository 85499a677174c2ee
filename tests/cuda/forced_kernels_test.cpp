// Every instantiation of each family, forced in turn, so that none is reachable only through the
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
  if (is_codebook(variant.codec)) {
    spec.codebook = QK_CODEBOOK_E8P12 + spec.bits - 2;
  } else if (variant.mode == cuda::ScaleMode::kChannel) {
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

void check_twice(qk_context *context, const qk_weights *weights, const PlainWeights &plain,
                 const CallSpec &call) {
  const Product product(context, weights, call);
  CAPTURE(call, plan_of(weights, product.args).kernel);
  const HostMatrix first = product.run();
  const std::string fault = product.fault(plain);
  INFO(fault);
  REQUIRE(fault.empty());
  product.reset();
  REQUIRE((product.run() == first));
}

template <typename Args, typename MakeTiling>
void check_family(ForcedContext &forced, const std::vector<cuda::Instantiation<Args>> &family,
                  MakeTiling make_tiling, Codec codec) {
  Random random(static_cast<int>(codec));
  for (const auto &[variant, kernel] : family) {
    if (variant.codec != codec) {
      continue;
    }
    for (const bool split : {false, true}) {
      const WeightsSpec spec = weights_for(variant, random);
      const CallSpec call = call_for(variant, random);
      forced.tiling = make_tiling(variant, spec, split && forced.limits.has_clusters, random);

      const PlainWeights plain = random_weights(spec);
      const OwnedWeights weights = pack(&forced.context, plain);
      REQUIRE(cuda::TileLayout(weights->weights.packed().format).mode == variant.mode);
      CAPTURE(spec);
      check_twice(&forced.context, weights.get(), plain, call);
    }
  }
}

void check_mma(Codec codec) {
  ForcedContext forced;
  check_family(forced, cuda::mma_kernels(), mma_tiling, codec);
}

void check_wgmma(Codec codec) {
  ForcedContext forced;
  if (!forced.limits.has_wgmma) {
    SKIP("wgmma needs a Hopper card, and code for sm_90a");
  }
  check_family(forced, cuda::wgmma_kernels(), wgmma_tiling, codec);
}

// These follow m alone. Each reads the records of every mode.
void check_transposed(Codec codec) {
  Random random(static_cast<int>(codec));
  qk_context usual{cuda::make_backend({})};
  qk_context without_wgmma{cuda::make_backend({.wgmma = false})};
  for (auto [variant, kernel] : cuda::transposed_kernels()) {
    for (const auto mode :
         {cuda::ScaleMode::kChannel, cuda::ScaleMode::kTile, cuda::ScaleMode::kGeneral}) {
      if (variant.codec != codec || !cuda::has_mode(codec, mode)) {
        continue;
      }
      variant.mode = mode;
      const WeightsSpec spec = weights_for(variant, random);
      CallSpec call = call_for(variant, random);
      call.transposed = true;
      call.m =
          random.integer(variant.x_rows / 2 + 1, variant.x_rows * (variant.x_rows == 16 ? 1 : 2));
      qk_context *context = cuda::transposed::uses_wgmma(variant.x_rows) ? &usual : &without_wgmma;
      const PlainWeights plain = random_weights(spec);
      CAPTURE(spec);
      check_twice(context, pack(context, plain).get(), plain, call);
    }
  }
}

// Several tests, so that they can run side by side under a sanitizer.
#define QK_TEST_FAMILY(family, codec)                              \
  CUDA_TEST("every " #family " kernel for " #codec, "[kernels]") { \
    check_##family(Codec::k##codec);                               \
  }

QK_TEST_FAMILY(mma, Int2)
QK_TEST_FAMILY(mma, Int3)
QK_TEST_FAMILY(mma, Int4)
QK_TEST_FAMILY(mma, Int8)
QK_TEST_FAMILY(mma, E8P)
QK_TEST_FAMILY(mma, E8PResidual3)
QK_TEST_FAMILY(mma, E8PResidual4)
QK_TEST_FAMILY(wgmma, Int2)
QK_TEST_FAMILY(wgmma, Int3)
QK_TEST_FAMILY(wgmma, Int4)
QK_TEST_FAMILY(wgmma, Int8)
QK_TEST_FAMILY(wgmma, E8P)
QK_TEST_FAMILY(wgmma, E8PResidual3)
QK_TEST_FAMILY(wgmma, E8PResidual4)
QK_TEST_FAMILY(transposed, Int2)
QK_TEST_FAMILY(transposed, Int3)
QK_TEST_FAMILY(transposed, Int4)
QK_TEST_FAMILY(transposed, Int8)
QK_TEST_FAMILY(transposed, E8P)
QK_TEST_FAMILY(transposed, E8PResidual3)
QK_TEST_FAMILY(transposed, E8PResidual4)

}  // namespace
}  // namespace qk::test
