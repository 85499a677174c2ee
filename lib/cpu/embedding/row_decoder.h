// The values of an embedding row, a register at a time: scale * code + bias, times a weight.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

#include "lib/core/embedding/rows.h"

namespace qk::cpu {

template <typename Simd, int kBits>
class RowDecoder {
 public:
  using Floats = typename Simd::Floats;
  static constexpr int kVectorBytes = Simd::kLanes * kBits / 8;

  // `weight` may be null.
  RowDecoder(const uint8_t *stored, bool tbe, const float *weight) {
    if (kBits == 8 && !tbe) {
      scale_ = broadcast(load_unaligned<float>(stored));
      bias_ = broadcast(load_unaligned<float>(stored + sizeof(float)));
    } else if (kBits < 16) {
      const Affine affine = Simd::load_affine16(stored);
      scale_ = broadcast(affine.scale);
      bias_ = broadcast(affine.bias);
    }
    if (weight != nullptr) {
      scale_ *= *weight;
      bias_ *= *weight;
    }
  }

  // In an order of lanes that in_order() undoes.
  [[nodiscard]] Floats values(const uint8_t *codes) const {
    if constexpr (kBits == 16) {
      using Halves = std::array<uint16_t, Simd::kLanes>;
      return Simd::load_float16(load_unaligned<Halves>(codes).data()) * scale_;
    } else if constexpr (kBits == 8) {
      return value_of(Simd::load_bytes(codes));
    } else if constexpr (kHasLaneForEachCode) {
      // The table is the same all along the row, so the compiler makes it once.
      return Simd::pick(value_of(to_floats(lanes() & kMask)), fields(codes));
    } else {
      return value_of(to_floats(fields(codes) & kMask));
    }
  }

  // Reads only `count` codes, since the row may end where the table's memory does.
  [[nodiscard]] Floats last_values(const uint8_t *codes, int count) const {
    std::array<uint8_t, kVectorBytes> padded{};
    std::memcpy(padded.data(), codes, count * kBits / 8);
    return values(padded.data());
  }

  static Floats in_order(Floats values) {
    if constexpr (kWords > 1) {
      return Simd::pick(values, lanes() % kPerWord * kWords + lanes() / kPerWord);
    }
    return values;
  }

  static Floats broadcast(float value) { return value - Floats{}; }

 private:
  using Words = typename Simd::Words;
  static constexpr uint32_t kMask = (1U << kBits) - 1;
  static constexpr int kPerWord = 32 / kBits;
  static constexpr int kWords = kBits < 8 && Simd::kLanes > kPerWord ? 2 : 1;
  static constexpr bool kHasLaneForEachCode = Simd::kLanes >= 16;

  static Words lanes() {
    Words numbers;
    for (int lane = 0; lane < Simd::kLanes; ++lane) {
      numbers[lane] = lane;
    }
    return numbers;
  }

  // Each lane's code, below its neighbours. Two words take turns, as one load leaves them.
  static Words fields(const uint8_t *codes) {
    Words words;
    if constexpr (kWords == 2) {
      words = Simd::repeat(load_unaligned<uint64_t>(codes));
    } else {
      uint32_t word = 0;
      std::memcpy(&word, codes, kVectorBytes);
      words = word + Words{};
    }
    return words >> lanes() / kWords * kBits;
  }

  static Floats to_floats(Words codes) {
    using Integers = decltype(Words{} < codes);  // signed, which converts in one instruction
    return __builtin_convertvector(__builtin_convertvector(codes, Integers), Floats);
  }

  [[nodiscard]] Floats value_of(Floats codes) const {
    return Simd::multiply_add(codes, scale_, bias_);
  }

  Floats scale_ = broadcast(1);
  Floats bias_{};
};

}  // namespace qk::cpu
