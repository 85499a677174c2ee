// GPTQModel's `pack_dtype`: the same streams of bits, cut into words of another size. Such tensors
// are shown as the int32 ones that their writer would have made.
#pragma once

#include "lib/checkpoint/module.h"

namespace qk::checkpoint {

// For a file's qweight and qzeros, before they are taken. Returns whether they have such words.
bool repack_gptq_words(Module &module, int word_bits);

// Finishes qzeros, once the layer's bits are known.
void repack_gptq_zeros(StoredTensor &qzeros, int word_bits, int bits, qk_zero_rule rule);

}  // namespace qk::checkpoint
