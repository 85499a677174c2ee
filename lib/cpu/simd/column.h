// A column of a strip in registers: one float for each of its rows.
//
// This folder's headers hold only templates, over a `Simd` that describes an instruction set:
//
//   Floats, Words     a register of kLanes floats or uint32_t, as a GCC and Clang vector type
//   kDirectRows       rows of x whose sums a direct kernel can keep in registers
//   kBlockedRows      the same for a blocked kernel
//   kBagRegisters     registers of sums in a pass over embedding rows; a power of two
//   multiply_add      a * b + c, fused or not
//   load_bytes, load_bfloat16, load_float16, store_float16      kLanes elements, at any alignment
//   look_up           a table's word for each lane's index
//   transpose         kLanes registers, in place
//   load_affine16     a row's float16 scale and bias
//   pick, repeat      only with 16 lanes: lane `index % 16` of a register; two words in every pair
//   wider_bag_kernel  optional: another instruction set's kernel to prefer, or null
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

#include "lib/cpu/strips.h"

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define QK_UNROLL _Pragma("GCC unroll 16")

namespace qk::cpu {

template <typename Simd>
struct Column {
  using Floats = typename Simd::Floats;
  static constexpr int kRegisters = kStripRows / Simd::kLanes;

  std::array<Floats, kRegisters> registers;

  // Register i is make(i).
  template <typename Make>
  [[gnu::always_inline]] static Column of(const Make &make) {
    Column column;
    QK_UNROLL
    for (int i = 0; i < kRegisters; ++i) {
      column.registers[i] = make(i);
    }
    return column;
  }

  static Column broadcast(float value) {
    return of([=](int) { return value - Floats{}; });  // unlike + 0, this costs no instruction
  }

  static Column load(const float *source) {
    return of([=](int i) {
      Floats floats;
      std::memcpy(&floats, source + i * Simd::kLanes, sizeof floats);
      return floats;
    });
  }

  static Column load(const uint8_t *source) {
    return of([=](int i) { return Simd::load_bytes(source + i * Simd::kLanes); });
  }

  static Column load(const void *data, DType type, int64_t index) {
    if (type == DType::kFloat32) {
      return load(static_cast<const float *>(data) + index);
    }
    const uint16_t *source = static_cast<const uint16_t *>(data) + index;
    return type == DType::kFloat16
               ? of([=](int i) { return Simd::load_float16(source + i * Simd::kLanes); })
               : of([=](int i) { return Simd::load_bfloat16(source + i * Simd::kLanes); });
  }

  void store(float *destination) const {
    QK_UNROLL
    for (int i = 0; i < kRegisters; ++i) {
      const Floats floats = registers[i];
      std::memcpy(destination + i * Simd::kLanes, &floats, sizeof floats);
    }
  }

  void add_to(float *sums) const { (*this + load(sums)).store(sums); }

  Column operator/(float divisor) const {
    return of([&](int i) { return registers[i] / divisor; });
  }

  Column operator+(const Column &other) const {
    return of([&](int i) { return registers[i] + other.registers[i]; });
  }
};

template <typename Simd>
Column<Simd> multiply_add(const Column<Simd> &a, const Column<Simd> &b, const Column<Simd> &c) {
  return Column<Simd>::of(
      [&](int i) { return Simd::multiply_add(a.registers[i], b.registers[i], c.registers[i]); });
}

}  // namespace qk::cpu
