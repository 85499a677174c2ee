// GGUF: one file, or the numbered parts of one, with a model's metadata and its tensors.
#pragma once

#include <string>
#include <vector>

#include "lib/checkpoint/entry.h"
#include "lib/text/messages.h"

namespace qk::checkpoint {

struct GgufModel {
  std::string metadata;  // as a JSON object
  std::vector<Entry> entries;
};

// Whether the path is to be read as GGUF, and not as a folder.
bool names_gguf(const std::string &path);

// From the file, or from any of its parts.
GgufModel read_gguf(const std::string &path, Warnings &warnings);

}  // namespace qk::checkpoint
