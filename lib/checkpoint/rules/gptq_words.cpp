#include "lib/checkpoint/rules/gptq_words.h"

#include "lib/checkpoint/files.h"
#include "lib/core/arithmetic.h"
#include "lib/core/error.h"
#include "lib/import/codes.h"

namespace qk::checkpoint {
namespace {

// The streams of a matrix run along `axis`. Zeros fill their last words.
void repack_streams(StoredTensor &tensor, int word_bits, int axis) {
  const StoredTensor stored = tensor;
  tensor.type = DType::kInt32;
  tensor.shape[axis] = ceil_div(stored.shape[axis] * word_bits, kStreamWordBits);
  tensor.repack = [stored, shape = tensor.shape, size = word_bits / 8, axis] {
    std::vector<int32_t> words(shape[0] * shape[1]);
    auto *to = reinterpret_cast<char *>(words.data());
    const char *from = stored.data;
    for (int64_t row = 0; row < stored.shape[0]; ++row) {
      for (int64_t column = 0; column < stored.shape[1]; ++column) {
        const int64_t first = (axis == 0 ? row : column) * size;
        for (int64_t byte = first; byte < first + size; ++byte) {
          const int64_t word = axis == 0 ? byte / 4 * shape[1] + column : row * shape[1] + byte / 4;
          to[4 * word + byte % 4] = *from++;
        }
      }
    }
    stored.file->evict(stored.data, stored.bytes);
    return words;
  };
}

}  // namespace

bool repack_gptq_words(Module &module, int word_bits) {
  const auto has_such_words = [&](const StoredTensor *tensor) {
    return tensor != nullptr && tensor->file != nullptr && tensor->bytes > 0 &&
           tensor->shape.size() == 2 && tensor->type_name == "int" + std::to_string(word_bits);
  };
  StoredTensor *qweight = module.find("qweight");
  StoredTensor *qzeros = module.find("qzeros");
  if (word_bits == kStreamWordBits || !has_such_words(qweight) || !has_such_words(qzeros)) {
    return false;
  }
  if (qweight->shape[0] * word_bits % kStreamWordBits != 0) {
    fail(QK_UNSUPPORTED, qweight->name, " is ", type_and_shape(*qweight),
         ", but each of its columns must be a multiple of 32 bits");
  }
  repack_streams(*qweight, word_bits, 0);
  repack_streams(*qzeros, word_bits, 1);
  return true;
}

void repack_gptq_zeros(StoredTensor &qzeros, int word_bits, int bits, qk_zero_rule rule) {
  // GPTQModel's loader does not undo what its writer does to these.
  if (bits == 3 || (rule == QK_ZERO_RULE_CARRY && word_bits > kStreamWordBits)) {
    fail(QK_UNSUPPORTED, qzeros.name, " is ", qzeros.type_name,
         ", but that pack_dtype has no one meaning ",
         bits == 3 ? "at 3 bits" : "in GPTQModel's v1 format");
  }
  if (rule != QK_ZERO_RULE_CARRY) {
    return;
  }
  // A borrow stopped at the end of each narrow word, and must now run on through all 32 bits.
  qzeros.repack = [joined = std::move(qzeros.repack), word_bits, bits] {
    const uint32_t ones = UINT32_MAX / ((1U << bits) - 1);
    const uint32_t mask = (1U << word_bits) - 1;
    std::vector<int32_t> words = joined();
    for (int32_t &word : words) {
      uint32_t zeros = 0;
      for (int shift = 0; shift < kStreamWordBits; shift += word_bits) {
        zeros |= (((static_cast<uint32_t>(word) >> shift) + ones) & mask) << shift;
      }
      word = static_cast<int32_t>(zeros - ones);
    }
    return words;
  };
}

}  // namespace qk::checkpoint
