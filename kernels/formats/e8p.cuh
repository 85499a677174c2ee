// The codebooks of lib/core/formats/e8p.h. Two lookups in shared memory turn a code into a word of
// eight 4-bit integers, which are then lifted as any others.
//
// Random lookups by a whole warp would collide in the banks, so each bank has a copy of one table:
//
//   line i, of 128 bytes:   flips[i] x 16 | shapes[i] x 16
//
// Half of the lanes look up their shape first, since RunStorage swaps their codes' bytes.
#pragma once

#include "kernels/formats/lift.cuh"
#include "kernels/ptx/copy.cuh"
#include "lib/core/formats/e8p.h"

namespace qk::cuda {

inline constexpr int kCodebookLineBytes = 128;
inline constexpr int kSmallResidualsAt = 256 * kCodebookLineBytes;  // one copy of that table
static_assert(E8P::kTraits.table_bytes == kSmallResidualsAt && kRun == e8p::kColumns);

template <typename Format, typename Half, ColumnOrder kOrder>
  requires std::is_base_of_v<e8p::Codebook<Format::kTraits.residual_bits>, Format>
class Decoder<Format, Half, kOrder> {
  static constexpr int kMainWords = Storage<Format>::kMainWords;
  static constexpr bool kSmallResiduals = Format::kTraits.residual_bits == 8;

 public:
  static constexpr float kUnit = 0.5F * (1 << kHeadroom<Half>);

  static __device__ void load_tables(const TileLayout & /*layout*/, int thread, int threads) {
    const e8p::Tables &tables = e8p::kDeviceTables;
    uint8_t *shared = dynamic_shared_memory();
#pragma unroll 4
    for (int half_line = thread; half_line < 2 * 256; half_line += threads) {
      const uint32_t word = (half_line % 2 == 0 ? tables.flips : tables.shapes)[half_line / 2];
      auto *pieces = reinterpret_cast<uint4 *>(shared) + 4 * half_line;
      for (int i = 0; i < 4; ++i) {
        pieces[(i + half_line / 2) % 4] = {word, word, word, word};  // in turn, to spread the banks
      }
    }
    for (int i = thread; kSmallResiduals && i < 256; i += threads) {
      reinterpret_cast<uint32_t *>(shared + kSmallResidualsAt)[i] = tables.small_residuals[i];
    }
  }

  // A lookup serves two steps. An odd step that comes alone does its own.
  template <typename Words>
  __device__ Fragment decode(const Words &stored, int step, int pass) {
    const bool small = pass == 1 && kSmallResiduals;
    if (step % 2 == 0 || !follows_even_step_[pass]) {
      for (int row = 0; row < 2; ++row) {
        const uint32_t word = small ? look_up_small(stored[kMainWords + step / 4], (step & 2) + row)
                                    : look_up(stored[kMainWords * pass + step / 2], row);
        words_[pass][row] = kOrder == ColumnOrder::kRuns ? word : transposed_in_quad(word);
      }
    }
    follows_even_step_[pass] = step % 2 == 0;
    Fragment fragment{};
    for (int i = 0; i < 4; ++i) {
      const int slot = 2 * (step % 2) + i / 2;
      const int ones = landing_bit<Half>(slot) + 1;  // leaves a bit for the half in 7.5
      const Pair zero = ones_at<Half>(ones) | both((small ? 16 : 15) << (ones - 1));
      fragment.pairs[i] =
          subtract<Half>(lift_field<Half, 4>(words_[pass][i % 2], 4 * slot, ones), zero);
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
  uint32_t words_[2][2] = {};  // of each pass and row
  bool follows_even_step_[2] = {};
};

}  // namespace qk::cuda
