// A transposed StripProduct: a step from each of up to eight strips. Lanes are now inputs.
//
//   direct    weights -> times 16 elements of x -> a register of sums a column -> transposed, added
//   blocked   weights -> transposed -> a buffer, as the other blocked kernel multiplies it
#pragma once

#include <array>
#include <cstdint>

#include "lib/cpu/simd/blocked_kernel.h"

namespace qk::cpu {

// Calls visit(column, weights) for each column of the step whose rows begin at `input`.
template <typename Simd, typename Decoder, typename Visit>
void decode_step(const StripProduct &product, int64_t input, const Visit &visit) {
  const Strips &strips = *product.weights;
  const StripReader<Simd, Decoder> reader(
      strips, {product.first_input + input, product.first_output},
      product.next_words + (strips.step(input, 0) - strips.words));
  const auto span = reader.span_at(0);
  auto step = reader.step_at(0);
  QK_UNROLL
  for (int column = 0; column < kStepColumns; ++column) {
    visit(column, span.weights(step, column));
  }
}

// A register for each column of a step, cut into squares that Simd::transpose takes.
template <typename Simd>
class Squares {
 public:
  using Floats = typename Simd::Floats;

  Floats &operator[](int column) { return squares_[column / Simd::kLanes][column % Simd::kLanes]; }

  // Calls visit(lane, that lane of every column) for each lane. It spoils the registers.
  template <typename Visit>
  void for_each_lane(const Visit &visit) {
    QK_UNROLL
    for (auto &square : squares_) {
      Simd::transpose(square);
    }
    QK_UNROLL
    for (int lane = 0; lane < Simd::kLanes; ++lane) {
      visit(lane, Column<Simd>::of([&](int i) { return squares_[i][lane]; }));
    }
  }

 private:
  std::array<std::array<Floats, Simd::kLanes>, Column<Simd>::kRegisters> squares_;
};

template <typename Simd, typename Decoder>
[[gnu::flatten]] void transposed_direct_kernel(const StripProduct &product) {
  using Values = Column<Simd>;
  for (int64_t row = 0; row < product.x_rows; ++row) {
    Squares<Simd> sums{};
    for (int64_t input = 0; input < product.inputs; input += kStripRows) {
      const Values x = Values::load(product.x + row * product.inputs + input);
      decode_step<Simd, Decoder>(product, input, [&](int column, const Values &w) {
        QK_UNROLL
        for (int i = 0; i < Values::kRegisters; ++i) {
          sums[column] = Simd::multiply_add(w.registers[i], x.registers[i], sums[column]);
        }
      });
    }
    Values total{};
    sums.for_each_lane([&](int /*lane*/, const Values &part) { total = total + part; });
    total.add_to(product.sums + row * product.sums_stride);
  }
}

template <typename Simd, typename Decoder>
[[gnu::flatten, gnu::noinline]] void decode_transposed_buffer(const StripProduct &product,
                                                              float *__restrict buffer) {
  using Values = Column<Simd>;
  for (int64_t input = 0; input < product.inputs; input += kStripRows) {
    std::array<Squares<Simd>, Values::kRegisters> parts;
    decode_step<Simd, Decoder>(product, input, [&](int column, const Values &w) {
      QK_UNROLL
      for (int i = 0; i < Values::kRegisters; ++i) {
        parts[i][column] = w.registers[i];
      }
    });
    for (Squares<Simd> &part : parts) {
      part.for_each_lane([&](int lane, const Values &w) { w.store(buffer + lane * kStepColumns); });
      buffer += Simd::kLanes * kStepColumns;
    }
  }
}

template <typename Simd, typename Decoder>
void transposed_blocked_kernel(const StripProduct &product) {
  alignas(64) Decoded buffer;
  decode_transposed_buffer<Simd, Decoder>(product, buffer.data());
  multiply_rows<Simd>(product, 0, product.inputs, buffer);
}

}  // namespace qk::cpu
