// Reads a fuzzer's input as a series of choices. Whatever the bytes, the arguments made from them
// are valid, but for a few that are *spoilt*, so that most calls get past most checks.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <random>
#include <span>
#include <utility>

#include "tests/support/handles.h"

namespace qk::fuzz {

class Choices {
 public:
  Choices(const uint8_t *data, size_t size) : bytes_(data, size) {
    used_ = std::min<size_t>(size, 4);
    std::seed_seq seed(data, data + used_);
    noise_.seed(seed);
  }

  // At most 256 values.
  int64_t between(int64_t least, int64_t most) { return least + next() % (most - least + 1); }
  bool coin() { return between(0, 1) == 1; }

  template <typename Value>
  Value among(std::initializer_list<Value> values) {
    return values.begin()[between(0, std::ssize(values) - 1)];
  }

  qk_dtype float_type() { return among({QK_FLOAT16, QK_BFLOAT16, QK_FLOAT32}); }
  qk_dtype index_type() { return among({QK_INT32, QK_INT64}); }

  // For the elements of tensors, which are too many to take from the input.
  int64_t noise(int64_t count) { return static_cast<int64_t>(noise_() >> 1) % count; }
  double noise() { return static_cast<double>(noise(2001) - 1000) / 1000; }

  // Rarely true. Mutations favour the bytes 0 and 255, so those do not spoil.
  bool spoils() {
    const bool spoils = next() % 128 == 37 && may_spoil;
    note_spoilt(spoils);
    return spoils;
  }

  // Whether an argument of the coming call is spoilt. Taking the answer starts the next call.
  [[nodiscard]] bool is_spoilt() const { return spoilt_; }
  void note_spoilt(bool spoilt) { spoilt_ = spoilt_ || spoilt; }
  bool take_spoilt() { return std::exchange(spoilt_, false); }

  // These three give `valid`, or spoil it. A number may become anything. A count or a stride
  // describes memory, so it stays small enough to be allocated, or passes every limit.
  template <typename Number>
  Number number(Number valid) {
    return spoils() ? static_cast<Number>(wrong(valid, {1 << 27, INT32_MAX, INT32_MIN})) : valid;
  }
  int64_t count(int64_t valid) { return spoils() ? wrong(valid, {(1LL << 32) + 1}) : valid; }
  int64_t stride(int64_t valid) { return spoils() ? wrong(valid, {1LL << 57}) : valid; }

  int64_t row_stride(int64_t columns) { return stride(coin() ? columns + between(0, 9) : 0); }

  // With the struct_size of this release or of a later one, or a spoilt one.
  template <typename Struct>
  Struct sized() {
    auto value = test::sized<Struct>();
    value.struct_size += among({0, 0, 0, 8});
    if (spoils()) {
      const auto shorter = static_cast<uint32_t>(8 * between(1, sizeof value / 8));
      value.struct_size = among({0U, shorter, shorter, shorter + 1, 1U << 20, UINT32_MAX});
    }
    return value;
  }

  bool may_spoil = true;

 private:
  // Noise continues the input, so that a short one spoils late arguments too.
  uint8_t next() { return used_ < bytes_.size() ? bytes_[used_++] : noise(256); }

  int64_t wrong(int64_t valid, std::initializer_list<int64_t> large) {
    return among<int64_t>({valid + 1, valid - 1, valid * 2, valid / 2, 0, 1, -1, between(-8, 24),
                           among(large), 1LL << 62, INT64_MAX, INT64_MIN});
  }

  std::span<const uint8_t> bytes_;
  size_t used_ = 0;
  std::mt19937_64 noise_;
  bool spoilt_ = false;
};

}  // namespace qk::fuzz
