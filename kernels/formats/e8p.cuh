// The codebooks of lib/core/formats/e8p.h. Two lookups in shared memory turn a code into a word of
// eight 4-bit integers, which are then lifted as any others.
//
// A code is a *run* of eight columns, so lanes hold whole runs and not the tile's pairs: word u of
// lane l has run 4 * u + l % 4 of the lane's even row, then of its odd row. A residual is a second
// *plane* of such codes, of 16 or 8 bits, in the words that follow.
//
// Random lookups by a whole warp would collide in the banks, so each bank has a copy of one table:
//
//   line i, of 128 bytes:   flips[i] x 16 | shapes[i] x 16
//
// Half of the lanes look up their shape first, and for them a code's two bytes are stored swapped.
#pragma once

#include "kernels/formats/lift.cuh"
#include "kernels/formats/tile_layout.h"
#include "kernels/ptx/copy.cuh"
#include "lib/core/formats/e8p.h"

namespace qk::cuda {

static __device__ const e8p::Tables kCodebook = e8p::kTables;

template <Codec kName>
struct E8P {
  static constexpr Codec kCodec = kName;
  static constexpr int kBits = bits_of(kName);
  static constexpr int kPlaneWords = 4;
  static constexpr int kResidualBits = 8 * (kBits - 2);

  // `code` counts the lane's eight, and `lane` tells whether their bytes are swapped.
  template <typename Words>
  static QK_HOST_DEVICE void put(const Words &stored, int lane, int code, e8p::Entry entry) {
    stored[code / 2] |= as_stored(entry & 0xffff, lane) << 16 * (code % 2);
    if constexpr (kResidualBits != 0) {
      const uint32_t residual = kResidualBits == 16 ? as_stored(entry >> 16, lane) : entry >> 16;
      stored[kPlaneWords + code * kResidualBits / 32] |= residual << code * kResidualBits % 32;
    }
  }

  template <typename Words>
  static QK_HOST_DEVICE e8p::Entry get(const Words &stored, int lane, int code) {
    e8p::Entry entry = as_stored(stored[code / 2] >> 16 * (code % 2) & 0xffff, lane);
    if constexpr (kResidualBits != 0) {
      const uint32_t residual =
          stored[kPlaneWords + code * kResidualBits / 32] >> code * kResidualBits % 32 &
          ((1 << kResidualBits) - 1);
      entry |= (kResidualBits == 16 ? as_stored(residual, lane) : residual) << 16;
    }
    return entry;
  }

 private:
  static QK_HOST_DEVICE uint32_t as_stored(uint32_t code, int lane) {
    return lane < kWarpSize / 2 ? code : code >> 8 | (code & 0xff) << 8;
  }
};

inline constexpr int kCodebookLineBytes = 128;
inline constexpr int kSmallResidualsAt = 256 * kCodebookLineBytes;  // one copy of that table
static_assert(codebook_bytes(Codec::kE8P) == kSmallResidualsAt);

// By all of a block's threads, which must then meet at a barrier.
template <Codec kName>
__device__ __forceinline__ void load_codebook(uint8_t *shared, int thread, int threads) {
#pragma unroll 4
  for (int half_line = thread; half_line < 2 * 256; half_line += threads) {
    const uint32_t word = (half_line % 2 == 0 ? kCodebook.flips : kCodebook.shapes)[half_line / 2];
    auto *pieces = reinterpret_cast<uint4 *>(shared) + 4 * half_line;
    for (int i = 0; i < 4; ++i) {
      pieces[(i + half_line / 2) % 4] = {word, word, word, word};  // in turn, to spread the banks
    }
  }
  if constexpr (kName == Codec::kE8PResidual3) {
    for (int i = thread; i < 256; i += threads) {
      reinterpret_cast<uint32_t *>(shared + kSmallResidualsAt)[i] = kCodebook.small_residuals[i];
    }
  }
}

// Which columns a decoder's fragments hold, within each two steps.
enum class ColumnOrder {
  kNatural,
  // A lane keeps its own run, which saves trading values. It suits a kernel in which each lane
  // reads the same run of x for its B operands.
  kRuns,
};

// Gives twice each plane's values. The tables lie at the start of the block's shared memory.
template <typename Codec, typename Half, ColumnOrder kOrder>
class CodebookDecoder {
 public:
  static constexpr float kUnit = 0.5F;

  // A plane's odd step must follow its even one.
  template <typename Words>
  __device__ Fragment decode(const Words &stored, int step, int plane = 0) {
    const bool small = plane == 1 && Codec::kResidualBits == 8;
    if (step % 2 == 0) {
      for (int row = 0; row < 2; ++row) {
        const uint32_t word =
            small ? look_up_small(stored[Codec::kPlaneWords + step / 4], step % 4 + row)
                  : look_up(stored[Codec::kPlaneWords * plane + step / 2], row);
        words_[plane][row] = kOrder == ColumnOrder::kRuns ? word : transposed_in_quad(word);
      }
    }
    Fragment fragment{};
    for (int i = 0; i < 4; ++i) {
      const int slot = 2 * (step % 2) + i / 2;
      const int ones = landing_bit<Half>(slot) + 1;  // leaves a bit for the half in 7.5
      const Pair zero = ones_at<Half>(ones) | both((small ? 16 : 15) << (ones - 1));
      fragment.pairs[i] =
          subtract<Half>(lift_field<Half, 4>(words_[plane][i % 2], 4 * slot, ones), zero);
    }
    return fragment;
  }

 private:
  // A dot product of bytes picks one, scales it and adds the base in a single instruction.
  static __device__ uint32_t read(uint32_t base, uint32_t word, int byte, uint32_t stride) {
    return *reinterpret_cast<const uint32_t *>(
        shared_pointer(__dp4a(word, stride << 8 * byte, base)));
  }

  [[nodiscard]] __device__ uint32_t look_up(uint32_t codes, int half) const {
    return read(own_bank_, codes, 2 * half, kCodebookLineBytes) ^
           read(other_bank_, codes, 2 * half + 1, kCodebookLineBytes);
  }

  [[nodiscard]] __device__ uint32_t look_up_small(uint32_t codes, int byte) const {
    return read(tables_ + kSmallResidualsAt, codes, byte, sizeof(uint32_t));
  }

  // Slot s of a quad's lane t comes from slot t of its lane s.
  [[nodiscard]] __device__ uint32_t transposed_in_quad(uint32_t word) const {
    word = __byte_perm(word, __shfl_xor_sync(~0U, word, 2), kept_bytes_);
    const uint32_t other = __shfl_xor_sync(~0U, word, 1);
    return blend(kept_slots_, word, __funnelshift_l(other, other, slot_rotation_));
  }

  uint32_t lane_ = threadIdx.x % kWarpSize;
  uint32_t tables_ = shared_address(dynamic_shared_memory());
  uint32_t own_bank_ = kept(tables_ + 4 * lane_);
  uint32_t other_bank_ = kept(tables_ + 4 * (lane_ ^ 16));
  uint32_t kept_bytes_ = (lane_ & 2) == 0 ? 0x6240 : 0x3715;
  uint32_t kept_slots_ = lane_ % 2 == 0 ? 0x0f0f0f0f : 0xf0f0f0f0;
  uint32_t slot_rotation_ = lane_ % 2 == 0 ? 4 : 32 - 4;
  uint32_t words_[2][2] = {};  // of each plane and row
};

}  // namespace qk::cuda
