// The header of one file of GGUF.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lib/checkpoint/entry.h"
#include "lib/text/messages.h"

namespace qk::checkpoint {

struct GgufTensor {
  // Its shape counts weights, with the fastest dimension last. If the type is unknown, it has all
  // the bytes up to the next tensor.
  StoredTensor stored;
  std::optional<qk_ggml_type> quantized_as;
};

struct GgufFile {
  std::string metadata;                                  // as a JSON object
  std::map<std::string, int64_t, std::less<>> integers;  // those of the metadata that are one
  std::vector<GgufTensor> tensors;

  [[nodiscard]] int64_t integer(std::string_view key, int64_t absent) const {
    const auto found = integers.find(key);
    return found == integers.end() ? absent : found->second;
  }
};

GgufFile read_gguf_file(const std::string &path, Warnings &warnings);

}  // namespace qk::checkpoint
