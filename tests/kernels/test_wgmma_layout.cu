// The packed tiles are wgmma's A operand as they lie. This is the plainest kernel that shows it.

#include "kernels/ptx/wgmma.cuh"
#include "kernels/record.cuh"
#include "lib/api/handles.h"
#include "tests/support/backends.h"
#include "tests/support/device_memory.h"
#include "tests/support/reference.h"

namespace qk::cuda {
namespace {

constexpr int kRows = 16;  // of x

// A warpgroup takes four strips. Weights have one span a tile, and whole tiles.
template <typename Codec, typename Half>
__global__ void multiply(TileLayout layout, const uint8_t *payload, const uint4 *x, float *y) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  __shared__ __align__(kPanelAlignment) uint4 panels[2][kRows][8];
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
  const int strip = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x) / kWarpSize;
  float totals[kRows / 2] = {};
  for (int tile = 0; tile < layout.tiles; ++tile) {
    __syncthreads();
    for (unsigned i = threadIdx.x; i < kRows * 16; i += blockDim.x) {
      const unsigned row = i / 16;
      panels[i / 8 % 2][row][(i ^ row) % 8] = x[(row * layout.tiles + tile) * 16 + i % 16];
    }
    fence_async_proxy();
    __syncthreads();

    LaneCodes<Codec> codes;
    codes.load(payload + layout.codes_at(strip, tile), lane);
    const LaneRecord record(layout, payload + layout.record_at(strip, tile), lane);
    float sums[kRows / 2] = {};
#pragma unroll
    for (int step = 0; step < kTileSteps; ++step) {
      const Fragment weights = record.decoder<Codec, Half>(0).decode(codes, step);
      wgmma_fence();
      wgmma<Half>(sums, weights, describe_panel(panels[step / 4]) + 2 * (step % 4));
      wgmma_commit();
      wgmma_wait<0>();
      pin_registers(sums);
    }
    for (int i = 0; i < kRows / 2; ++i) {
      totals[i] += sums[i] * (i % 4 < 2 ? record.scales(0).x : record.scales(0).y);
    }
  }
  for (int i = 0; i < kRows / 2; ++i) {
    const int x_row = 8 * (i / 4) + 2 * (lane % 4) + i % 2;
    y[(x_row * layout.strips + strip) * kStripRows + lane / 4 + 8 * (i / 2 % 2)] = totals[i];
  }
#endif
}

template <typename Codec, typename Half>
void check_layout(qk_context *context) {
  cudaFuncAttributes code{};
  REQUIRE(cudaFuncGetAttributes(&code, multiply<Codec, Half>) == cudaSuccess);
  if (code.binaryVersion != 90 || code.ptxVersion != 90) {
    SKIP("wgmma needs a Hopper card");
  }
  const auto plain = test::random_weights(
      {.n = 192, .k = 384, .bits = Codec::kBits, .zeros = test::Zeros::kInteger});
  const auto weights = test::pack(context, plain);
  const PackedWeights &packed = weights->weights.packed();
  const auto x_type = static_cast<qk_dtype>(kTypeOf<Half>);
  const test::DeviceMatrix x(context, test::random_matrix(x_type, kRows, plain.k(), 1));
  const test::DeviceMatrix y(context, test::blank_matrix(QK_FLOAT32, kRows, plain.n()));
  multiply<Codec, Half><<<plain.n() / 64, 128>>>(
      TileLayout(packed.format), static_cast<const uint8_t *>(packed.payload),
      reinterpret_cast<const uint4 *>(x.data()), reinterpret_cast<float *>(y.data()));
  REQUIRE(cudaDeviceSynchronize() == cudaSuccess);
  CHECK(test::product_fault(y.download(), x.initial(), plain) == "");
}

CUDA_TEST("wgmma multiplies from the packed tiles", "[kernels]") {
  check_layout<Int4, __half>(context);
  check_layout<Int4, __nv_bfloat16>(context);
  check_layout<Int8, __half>(context);
  check_layout<Int8, __nv_bfloat16>(context);
}

}  // namespace
}  // namespace qk::cuda
