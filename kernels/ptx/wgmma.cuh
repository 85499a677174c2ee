// Warpgroup matrix instructions (sm_90a), with A in registers and B in shared memory. All four
// warps of a warpgroup must call them together; warp w supplies rows 16 * w to 16 * w + 15.
#pragma once

#include "kernels/ptx/copy.cuh"
#include "kernels/ptx/pair.cuh"

namespace qk::cuda {

// Describes the first 16 columns of 128-byte rows that are swizzled in eights. Adding bytes / 16
// moves it.
__device__ __forceinline__ uint64_t describe_panel(uint32_t shared) {
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
  constexpr uint64_t kRowGroupStride = uint64_t{8 * 128 / 16} << 32;
  return kSwizzle128 | kRowGroupStride | (shared & 0x3ffff) / 16;
}

// Comes between ordinary writes to the registers of a wgmma and that wgmma.
__device__ __forceinline__ void wgmma_fence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the latest kPending groups. Until then their registers must not be touched.
template <int kPending>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving its own uses of these registers across this point.
template <int kCount>
__device__ __forceinline__ void pin_registers(float (&values)[kCount]) {
#pragma unroll
  for (float &value : values) {
    asm volatile("" : "+f"(value)::"memory");
  }
}

// Moves registers between the warpgroups of a CTA. Every warp of a warpgroup must call it.
template <int kCount>
__device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
__device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

// An instruction names each of its sums, so the operand lists are spelt out by eights.
// clang-format off
#define QK_FOUR(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define QK_EIGHT(i) QK_FOUR(i), QK_FOUR((i) + 4)
#define QK_SUMS8 QK_EIGHT(0)
#define QK_SUMS16 QK_SUMS8, QK_EIGHT(8)
#define QK_SUMS24 QK_SUMS16, QK_EIGHT(16)
#define QK_SUMS32 QK_SUMS24, QK_EIGHT(24)
#define QK_SUMS40 QK_SUMS32, QK_EIGHT(32)
#define QK_SUMS48 QK_SUMS40, QK_EIGHT(40)
#define QK_SUMS56 QK_SUMS48, QK_EIGHT(48)
#define QK_SUMS64 QK_SUMS56, QK_EIGHT(56)
#define QK_SUMS72 QK_SUMS64, QK_EIGHT(64)
#define QK_SUMS80 QK_SUMS72, QK_EIGHT(72)
#define QK_SUMS88 QK_SUMS80, QK_EIGHT(80)
#define QK_SUMS96 QK_SUMS88, QK_EIGHT(88)
#define QK_SUMS104 QK_SUMS96, QK_EIGHT(96)
#define QK_SUMS112 QK_SUMS104, QK_EIGHT(104)
#define QK_SUMS120 QK_SUMS112, QK_EIGHT(112)
#define QK_SUMS128 QK_SUMS120, QK_EIGHT(120)
#define QK_NAMES8 "%0,%1,%2,%3,%4,%5,%6,%7"
#define QK_NAMES16 QK_NAMES8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define QK_NAMES24 QK_NAMES16 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define QK_NAMES32 QK_NAMES24 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define QK_NAMES40 QK_NAMES32 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define QK_NAMES48 QK_NAMES40 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define QK_NAMES56 QK_NAMES48 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define QK_NAMES64 QK_NAMES56 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define QK_NAMES72 QK_NAMES64 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define QK_NAMES80 QK_NAMES72 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define QK_NAMES88 QK_NAMES80 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define QK_NAMES96 QK_NAMES88 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define QK_NAMES104 QK_NAMES96 ",%96,%97,%98,%99,%100,%101,%102,%103"
#define QK_NAMES112 QK_NAMES104 ",%104,%105,%106,%107,%108,%109,%110,%111"
#define QK_NAMES120 QK_NAMES112 ",%112,%113,%114,%115,%116,%117,%118,%119"
#define QK_NAMES128 QK_NAMES120 ",%120,%121,%122,%123,%124,%125,%126,%127"

#define QK_WGMMA(type, n, count, inputs)                                                      \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type                \
               " {" QK_NAMES##count "}, " inputs ", 1, 1, 1, 0;"                              \
               : QK_SUMS##count                                                               \
               : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "l"(b))

#define QK_WGMMA_CASE(n, count, inputs)     \
  if constexpr (kN == (n) && kIsFloat16<Half>) { \
    QK_WGMMA("f16", n, count, inputs);      \
  } else if constexpr (kN == (n)) {           \
    QK_WGMMA("bf16", n, count, inputs);     \
  }

// Starts sums[64 x n] += a[64 x 16] * b[16 x n]. sums[4 * j + i] is as sums[i] of multiply_add(),
// for columns 8 * j onward. Any further sums are left alone.
template <typename Half, int kN, int kCount>
__device__ __forceinline__ void wgmma_multiply_add(float (&sums)[kCount], const Fragment &a,
                                                   uint64_t b) {
  static_assert(kN % 16 == 0 && kN > 0 && kN <= 256 && kN <= 2 * kCount);
  QK_WGMMA_CASE(16, 8, "{%8,%9,%10,%11}, %12")
  QK_WGMMA_CASE(32, 16, "{%16,%17,%18,%19}, %20")
  QK_WGMMA_CASE(48, 24, "{%24,%25,%26,%27}, %28")
  QK_WGMMA_CASE(64, 32, "{%32,%33,%34,%35}, %36")
  QK_WGMMA_CASE(80, 40, "{%40,%41,%42,%43}, %44")
  QK_WGMMA_CASE(96, 48, "{%48,%49,%50,%51}, %52")
  QK_WGMMA_CASE(112, 56, "{%56,%57,%58,%59}, %60")
  QK_WGMMA_CASE(128, 64, "{%64,%65,%66,%67}, %68")
  QK_WGMMA_CASE(144, 72, "{%72,%73,%74,%75}, %76")
  QK_WGMMA_CASE(160, 80, "{%80,%81,%82,%83}, %84")
  QK_WGMMA_CASE(176, 88, "{%88,%89,%90,%91}, %92")
  QK_WGMMA_CASE(192, 96, "{%96,%97,%98,%99}, %100")
  QK_WGMMA_CASE(208, 104, "{%104,%105,%106,%107}, %108")
  QK_WGMMA_CASE(224, 112, "{%112,%113,%114,%115}, %116")
  QK_WGMMA_CASE(240, 120, "{%120,%121,%122,%123}, %124")
  QK_WGMMA_CASE(256, 128, "{%128,%129,%130,%131}, %132")
}
// clang-format on

}  // namespace qk::cuda
