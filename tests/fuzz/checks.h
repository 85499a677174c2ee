// What must hold after any call, and of any weights.
#pragma once

#include <string_view>
#include <vector>

#include "tests/fuzz/arena.h"
#include "tests/support/handles.h"

namespace qk::fuzz {

// One trial, which each fuzzer defines.
void fuzz(Arena &arena);

[[noreturn]] void report_broken(std::string_view promise);

inline void expect(bool holds, std::string_view promise) {
  if (!holds) {
    report_broken(promise);
  }
}

// On the CPU, with one thread.
qk_context *context();

// Judges the status that `call` has just returned, and says whether it is QK_OK. A refusal needs a
// spoilt argument, must explain itself, and may change nothing.
bool accepted(Arena &arena, std::string_view call, qk_status status);

// Outputs start as NaNs, so this also finds an element that was never written.
void expect_finite(const qk_tensor &output);

// Unlike ==, it takes a NaN to be the same as another.
bool same_values(std::span<const float> a, std::span<const float> b);

std::vector<float> dequantize(const qk_weights *weights);

// The tensors that qk_unpack_weights can fill.
std::vector<qk_tensor> unpacked_outputs(Arena &arena, const qk_weights_format &format);

// They fit the bound of qk_query_sizes, and unpack to tensors that pack to the same weights.
void expect_sound(Arena &arena, const qk_weights *weights);

// Sometimes gives a call `bytes` of the caller's memory, whose address or size may be spoilt.
void offer_memory(Arena &arena, int64_t bytes, void *&memory, int64_t &size);

template <typename Args>
void offer_block(Arena &arena, Args &args, int64_t bytes) {
  args.block_flags = arena.choices.number(arena.choices.between(0, QK_BLOCK_EARLY_READS));
  offer_memory(arena, bytes, args.block, args.block_size);
}

}  // namespace qk::fuzz
