// A column of a strip in registers: one float for each of its rows.
//
// This folder's headers hold only templates, over a `Simd` that describes an instruction set:
//
//   Floats, Words, Ints    a register of kLanes floats, uint32_t or int32_t, as a vector type
//   kDirectRows            rows of x whose sums a direct kernel can keep in registers
//   kBlockedRows           the same for a blocked kernel, with kBlockedStrips strips
//   kBagRegisters          registers of sums in a pass over embedding rows; a power of two
//   multiply_add           a * b + c, fused or not
//   load_bytes, load_signed_bytes, load_bfloat16, load_float16, store_float16
//                          kLanes elements, at any alignment
//   look_up                a table's word for each lane's index
//   transpose              kLanes registers, in place
//   load_affine16          a row's float16 scale and bias
//
// Not every instruction set has these:
//
//   pick                   lane `index % kLanes` of a register
//   widen_halves           the two float16 of each word, as two registers
//   look_up_bytes, transpose_bytes, zip      within each 16 bytes; see table_decoder.h
//   repeat, repeat_half    two words, or half a register, as often as they fit
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

#include "lib/cpu/strips.h"

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define QK_UNROLL _Pragma("GCC unroll 16")

namespace qk::cpu {

// Always inlined, since instruction sets share some types of vector, and must not share code.
template <typename Vector>
[[gnu::always_inline]] inline Vector load_vector(const void *source) {
  Vector vector;
  std::memcpy(&vector, source, sizeof vector);
  return vector;
}

template <typename Vector>
[[gnu::always_inline]] inline void store_vector(Vector vector, void *destination) {
  std::memcpy(destination, &vector, sizeof vector);
}

template <typename Scalar>
static Scalar hidden_from_optimizer(Scalar value) {
  asm("" : "+r"(value));
  return value;
}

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
    return of([=](int i) { return load_vector<Floats>(source + i * Simd::kLanes); });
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
      store_vector(registers[i], destination + i * Simd::kLanes);
    }
  }

  void add_to(float *sums) const { (*this + load(sums)).store(sums); }

  Column operator/(float divisor) const {
    return of([&](int i) { return registers[i] / divisor; });
  }

  Column operator+(const Column &other) const {
    return of([&](int i) { return registers[i] + other.registers[i]; });
  }

  Column operator-(const Column &other) const {
    return of([&](int i) { return registers[i] - other.registers[i]; });
  }

  Column operator*(const Column &other) const {
    return of([&](int i) { return registers[i] * other.registers[i]; });
  }
};

template <typename Simd>
Column<Simd> multiply_add(const Column<Simd> &a, const Column<Simd> &b, const Column<Simd> &c) {
  return Column<Simd>::of(
      [&](int i) { return Simd::multiply_add(a.registers[i], b.registers[i], c.registers[i]); });
}

}  // namespace qk::cpu
