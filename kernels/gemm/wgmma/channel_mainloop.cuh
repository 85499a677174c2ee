// A warp's strip of one task, times byte x, for weights with one scale a row. Their sums stay in
// the tensor cores from tile to tile.
#pragma once

#include "kernels/gemm/wgmma/byte_operands.cuh"

namespace qk::cuda::wgmma {

template <typename Config>
class ChannelMainloop {
  using Format = typename Config::Format;
  using Element = typename ByteDecoder<Format>::Element;
  static constexpr bool kIsFp8 = std::is_same_v<Element, Fp8>;
  using Sum = std::conditional_t<kIsFp8, float, int32_t>;
  static constexpr int kSums = 4 * Config::kPatches;
  // From one carry() to the next. With 16, a sum of one sign could exceed the promised error.
  static constexpr int kCarryTiles = 8;

 public:
  __device__ ChannelMainloop(Operands<Config> &operands, const Task &task, Share<Config> share)
      : operands_(operands), band_(share.first_strip() / kBandStrips) {
    const int strip = task.first_strip + share.first_strip();
    carry_at_ = strip / kBandStrips % 2 * kCarryTiles / 2;
    const LanePlaces &places = operands.places();
    const LaneRecord<Format> record(places, task.payload + places.layout.shared_record_at(strip));
    record.set_zeros(decoder_, 0);
    scales_ = record.one_level_scales(0);
  }

  __device__ void run(float (&accumulators)[kSums], int tiles) {
    if constexpr (multiplies_stored_codes(Format::kTraits)) {
      add_stored(tiles);
    } else {
      add_decoded(tiles);
    }
    pin_registers(sums_);
    const float2 scales = times(scales_, {ByteDecoder<Format>::kUnit, ByteDecoder<Format>::kUnit});
    finish_with_x_scales(operands_, accumulators, [&](int i, float x_scale) {
      return total(i) * (x_scale * of_row_of_w(scales, i));
    });
  }

 private:
  // Both of these stay at the last stage of x, which has its scales.
  __device__ void add_decoded(int tiles) {
    operands_.wait_for_weights();
    auto codes = operands_.codes();
    PanelDescriptor panel(operands_.wait_for_x());
    Barrier x_in_use{};
#pragma unroll 1
    for (int tile = 0;;) {
      const Burst<Format, 0, 2> first(decoder_, codes);
      codes = operands_.codes();
      first.template start<Config::kXRows, true>(sums_, panel);
      wgmma_wait<1>();
      const Burst<Format, 2, 2> second(decoder_, codes);
      second.template start<Config::kXRows, true>(sums_, panel);
      operands_.release_weights();
      if (tile > 0) {
        operands_.release_x(x_in_use);
      }
      if (++tile == tiles) {
        break;
      }
      x_in_use = operands_.leave_x();
      operands_.wait_for_weights();
      codes = operands_.codes();
      panel = PanelDescriptor(operands_.wait_for_x());
      wgmma_wait<1>();
      if (kIsFp8 && tile % kCarryTiles == carry_at_) {
        carry();
      }
    }
    wgmma_wait<0>();
  }

  __device__ void add_stored(int tiles) {
    Barrier weights_in_use{};
    Barrier x_in_use{};
#pragma unroll 1
    for (int tile = 0;;) {
      const StoredCodes codes(operands_.wait_for_weights() +
                              band_ * kBandStrips * Config::kTileBytes);
      const PanelDescriptor panel(operands_.wait_for_x());
      const auto start = [&](int first, int end) {
        wgmma_fence();
#pragma unroll
        for (int i = first; i < end; ++i) {
          wgmma_multiply_add_shared<Config::kXRows>(sums_, codes.quarter(i),
                                                    panel + i * kQuarterBytes);
        }
        wgmma_commit();
      };
      // The rings are short, so the last tile's stages go as soon as this one has begun.
      start(0, 1);
      wgmma_wait<1>();
      if (tile > 0) {
        weights_in_use.arrive();
        operands_.release_x(x_in_use);
      }
      start(1, kQuarters);
      weights_in_use = operands_.leave_weights();
      if (++tile == tiles) {
        break;
      }
      x_in_use = operands_.leave_x();
      if (tile % kCarryTiles == carry_at_) {
        carry();
      }
    }
    wgmma_wait<0>();
    weights_in_use.arrive();
  }

  // FP8 tensor cores cut each product off 13 bits below the top of the sum, so a long sum of one
  // sign falls short. This moves the top 8 bits of each sum to half a register, and leaves the
  // rest. The two sums of a register have the same row of x, so no row's bits depend on another.
  __device__ void carry() {
    if constexpr (kIsFp8) {
      wgmma_wait<0>();
      pin_registers(sums_);
#pragma unroll
      for (int pair = 0; pair < kSums / 2; ++pair) {
        const int even = pair / 2 * 4 + pair % 2;
        const float totals[] = {total(even), total(even + 2)};
        carried_[pair] =
            permute(bit_cast<uint32_t>(totals[0]), bit_cast<uint32_t>(totals[1]), 0x7632);
        sums_[even] = totals[0] - carried(even);
        sums_[even + 2] = totals[1] - carried(even + 2);
      }
      pin_registers(sums_);
    }
  }

  // The low half of a register counts as more bits of the high half, which saves a mask.
  [[nodiscard]] __device__ float carried(int i) const {
    return bit_cast<float>(carried_[i / 4 * 2 + i % 2] << (i % 4 < 2 ? 16 : 0));
  }

  [[nodiscard]] __device__ float total(int i) const {
    return kIsFp8 ? sums_[i] + carried(i) : static_cast<float>(sums_[i]);
  }

  Operands<Config> &operands_;
  int band_;      // of the task
  int carry_at_;  // neighbouring warpgroups take turns, so that one keeps the tensor cores busy
  ByteDecoder<Format> decoder_;
  float2 scales_;
  Sum sums_[kSums] = {};
  uint32_t carried_[kSums / 2] = {};
};

}  // namespace qk::cuda::wgmma
