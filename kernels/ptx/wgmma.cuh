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

// An instruction names each of its sums, so the operand lists are spelt out by doubling.
// clang-format off
#define QK_SUMS4(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define QK_SUMS8(i) QK_SUMS4(i), QK_SUMS4((i) + 4)
#define QK_SUMS16(i) QK_SUMS8(i), QK_SUMS8((i) + 8)
#define QK_SUMS32(i) QK_SUMS16(i), QK_SUMS16((i) + 16)
#define QK_SUMS40(i) QK_SUMS32(i), QK_SUMS8((i) + 32)
#define QK_SUMS48(i) QK_SUMS32(i), QK_SUMS16((i) + 32)
#define QK_SUMS64(i) QK_SUMS32(i), QK_SUMS32((i) + 32)
#define QK_SUMS80(i) QK_SUMS64(i), QK_SUMS16((i) + 64)
#define QK_SUMS96(i) QK_SUMS64(i), QK_SUMS32((i) + 64)
#define QK_SUMS128(i) QK_SUMS64(i), QK_SUMS64((i) + 64)
#define QK_TEN(t) ",%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9"
#define QK_NAMES8 "%0,%1,%2,%3,%4,%5,%6,%7"
#define QK_NAMES16 QK_NAMES8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define QK_NAMES32 QK_NAMES16 ",%16,%17,%18,%19" QK_TEN(2) ",%30,%31"
#define QK_NAMES40 QK_NAMES32 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define QK_NAMES48 QK_NAMES40 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define QK_NAMES64 QK_NAMES48 ",%48,%49" QK_TEN(5) ",%60,%61,%62,%63"
#define QK_NAMES80 QK_NAMES64 ",%64,%65,%66,%67,%68,%69" QK_TEN(7)
#define QK_NAMES96 QK_NAMES80 QK_TEN(8) ",%90,%91,%92,%93,%94,%95"
#define QK_NAMES128 QK_NAMES96 ",%96,%97,%98,%99" QK_TEN(10) QK_TEN(11) ",%120,%121,%122,%123,%124,%125,%126,%127"

#define QK_WGMMA(type, n, count, inputs)                                                      \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type                \
               " {" QK_NAMES##count "}, " inputs ", 1, 1, 1, 0;"                              \
               : QK_SUMS##count(0)                                                            \
               : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "l"(b))

// Starts sums[64 x n] += a[64 x 16] * b[16 x n]. sums[4 * j + i] is as sums[i] of multiply_add(),
// for columns 8 * j onward.
#define QK_DEFINE_WGMMA(n, count, inputs)                                                     \
  template <typename Half>                                                                    \
  __device__ __forceinline__ void wgmma_multiply_add(float (&sums)[count], const Fragment &a, \
                                                     uint64_t b) {                            \
    if constexpr (kIsFloat16<Half>) {                                                         \
      QK_WGMMA("f16", n, count, inputs);                                                      \
    } else {                                                                                  \
      QK_WGMMA("bf16", n, count, inputs);                                                     \
    }                                                                                         \
  }

QK_DEFINE_WGMMA(16, 8, "{%8,%9,%10,%11}, %12")
QK_DEFINE_WGMMA(32, 16, "{%16,%17,%18,%19}, %20")
QK_DEFINE_WGMMA(64, 32, "{%32,%33,%34,%35}, %36")
QK_DEFINE_WGMMA(80, 40, "{%40,%41,%42,%43}, %44")
QK_DEFINE_WGMMA(96, 48, "{%48,%49,%50,%51}, %52")
QK_DEFINE_WGMMA(128, 64, "{%64,%65,%66,%67}, %68")
QK_DEFINE_WGMMA(160, 80, "{%80,%81,%82,%83}, %84")
QK_DEFINE_WGMMA(192, 96, "{%96,%97,%98,%99}, %100")
QK_DEFINE_WGMMA(256, 128, "{%128,%129,%130,%131}, %132")
// clang-format on

}  // namespace qk::cuda
