// Warpgroup matrix instructions (sm_90a). B is in shared memory, and A there or in registers. All
// four warps of a warpgroup must call them together; warp w has rows 16 * w to 16 * w + 15 of A.
#pragma once

#include <concepts>

#include "kernels/ptx/copy.cuh"
#include "kernels/ptx/pair.cuh"

namespace qk::cuda {

// An operand in shared memory: 32 bytes of rows that are swizzled in eights. Each eight lie
// together, and kStride bytes after the last.
template <int kRowBytes, int kStride = 8 * kRowBytes>
  requires(kRowBytes == 64 || kRowBytes == 128)
class Descriptor {
 public:
  Descriptor() = default;
  __device__ explicit Descriptor(uint32_t shared) : start_((shared & 0x3ffff) / 16) {}

  // Only the low word moves, which spares the compiler a carry.
  __device__ Descriptor operator+(int bytes) const {
    Descriptor moved = *this;
    moved.start_ += bytes / 16;
    return moved;
  }

  [[nodiscard]] __device__ uint64_t bits() const {
    constexpr uint32_t kSwizzle = (kRowBytes == 128 ? 1U : 2U) << 30;
    uint64_t words;
    asm("mov.b64 %0, {%1, %2};" : "=l"(words) : "r"(start_), "n"(kSwizzle | kStride / 16));
    return words;
  }

 private:
  uint32_t start_ = 0;
};

using PanelDescriptor = Descriptor<128>;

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
  for (int i = 0; i < kCount; ++i) {
    asm volatile("" : "+f"(values[i])::"memory");
  }
}

template <std::integral Word, int kCount>
__device__ __forceinline__ void pin_registers(Word (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    asm volatile("" : "+r"(values[i])::"memory");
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
#define QK_FOUR(c, i) c(sums[i]), c(sums[(i) + 1]), c(sums[(i) + 2]), c(sums[(i) + 3])
#define QK_EIGHT(c, i) QK_FOUR(c, i), QK_FOUR(c, (i) + 4)
#define QK_SUMS8(c) QK_EIGHT(c, 0)
#define QK_SUMS16(c) QK_SUMS8(c), QK_EIGHT(c, 8)
#define QK_SUMS24(c) QK_SUMS16(c), QK_EIGHT(c, 16)
#define QK_SUMS32(c) QK_SUMS24(c), QK_EIGHT(c, 24)
#define QK_SUMS40(c) QK_SUMS32(c), QK_EIGHT(c, 32)
#define QK_SUMS48(c) QK_SUMS40(c), QK_EIGHT(c, 40)
#define QK_SUMS56(c) QK_SUMS48(c), QK_EIGHT(c, 48)
#define QK_SUMS64(c) QK_SUMS56(c), QK_EIGHT(c, 56)
#define QK_SUMS72(c) QK_SUMS64(c), QK_EIGHT(c, 64)
#define QK_SUMS80(c) QK_SUMS72(c), QK_EIGHT(c, 72)
#define QK_SUMS88(c) QK_SUMS80(c), QK_EIGHT(c, 80)
#define QK_SUMS96(c) QK_SUMS88(c), QK_EIGHT(c, 88)
#define QK_SUMS104(c) QK_SUMS96(c), QK_EIGHT(c, 96)
#define QK_SUMS112(c) QK_SUMS104(c), QK_EIGHT(c, 104)
#define QK_SUMS120(c) QK_SUMS112(c), QK_EIGHT(c, 112)
#define QK_SUMS128(c) QK_SUMS120(c), QK_EIGHT(c, 120)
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

#define QK_WGMMA(c, n, types, count, inputs, options)                                         \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n types " {" QK_NAMES##count "}, "        \
               inputs options ";"                                                             \
               : QK_SUMS##count(c)                                                            \
               : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]),          \
                 "l"(b.bits()), "n"(int{kAdds}))

#define QK_WGMMA_CASE(n, count, inputs)                                 \
  if constexpr (kN == (n) && std::is_same_v<Element, int8_t>) {         \
    QK_WGMMA("+r", n, "k32.s32.s8.s8", count, inputs, "");              \
  } else if constexpr (kN == (n) && std::is_same_v<Element, Fp8>) {     \
    QK_WGMMA("+f", n, "k32.f32.e4m3.e4m3", count, inputs, ", 1, 1");    \
  } else if constexpr (kN == (n) && kIsFloat16<Element>) {              \
    QK_WGMMA("+f", n, "k16.f32.f16.f16", count, inputs, ", 1, 1, 0");   \
  } else if constexpr (kN == (n)) {                                     \
    QK_WGMMA("+f", n, "k16.f32.bf16.bf16", count, inputs, ", 1, 1, 0"); \
  }

// Starts sums[64 x n] += a[64 x k] * b[k x n], or with no kAdds the same from zero. k is 32 bytes.
// sums[4 * j + i] is as sums[i] of multiply_add(), for columns 8 * j onward. Any further sums are
// left alone.
template <typename Element, int kN, bool kAdds = true, typename Sum, int kCount>
__device__ __forceinline__ void wgmma_multiply_add(Sum (&sums)[kCount], const Fragment &a,
                                                   PanelDescriptor b) {
  static_assert(kN % 16 == 0 && kN > 0 && kN <= 256 && kN <= 2 * kCount);
  QK_WGMMA_CASE(16, 8, "{%8,%9,%10,%11}, %12, %13")
  QK_WGMMA_CASE(32, 16, "{%16,%17,%18,%19}, %20, %21")
  QK_WGMMA_CASE(48, 24, "{%24,%25,%26,%27}, %28, %29")
  QK_WGMMA_CASE(64, 32, "{%32,%33,%34,%35}, %36, %37")
  QK_WGMMA_CASE(80, 40, "{%40,%41,%42,%43}, %44, %45")
  QK_WGMMA_CASE(96, 48, "{%48,%49,%50,%51}, %52, %53")
  QK_WGMMA_CASE(112, 56, "{%56,%57,%58,%59}, %60, %61")
  QK_WGMMA_CASE(128, 64, "{%64,%65,%66,%67}, %68, %69")
  QK_WGMMA_CASE(144, 72, "{%72,%73,%74,%75}, %76, %77")
  QK_WGMMA_CASE(160, 80, "{%80,%81,%82,%83}, %84, %85")
  QK_WGMMA_CASE(176, 88, "{%88,%89,%90,%91}, %92, %93")
  QK_WGMMA_CASE(192, 96, "{%96,%97,%98,%99}, %100, %101")
  QK_WGMMA_CASE(208, 104, "{%104,%105,%106,%107}, %108, %109")
  QK_WGMMA_CASE(224, 112, "{%112,%113,%114,%115}, %116, %117")
  QK_WGMMA_CASE(240, 120, "{%120,%121,%122,%123}, %124, %125")
  QK_WGMMA_CASE(256, 128, "{%128,%129,%130,%131}, %132, %133")
}

#define QK_WGMMA_SHARED(n, count, inputs)                                                       \
  if constexpr (kN == (n)) {                                                                    \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k32.f32.e4m3.e4m3 {" QK_NAMES##count   \
                 "}, " inputs ", 1, 1;"                                                         \
                 : QK_SUMS##count("+f") : "l"(a.bits()), "l"(b.bits()), "n"(int{kAdds}));       \
  }

// The same for FP8, with A in shared memory too.
template <int kN, bool kAdds = true, typename A, typename B>
__device__ __forceinline__ void wgmma_multiply_add_shared(float (&sums)[kN / 2], A a, B b) {
  static_assert(kN == 64 || kN == 128 || kN == 160 || kN == 256);
  QK_WGMMA_SHARED(64, 32, "%32, %33, %34")
  QK_WGMMA_SHARED(128, 64, "%64, %65, %66")
  QK_WGMMA_SHARED(160, 80, "%80, %81, %82")
  QK_WGMMA_SHARED(256, 128, "%128, %129, %130")
}
// clang-format on

}  // namespace qk::cuda
