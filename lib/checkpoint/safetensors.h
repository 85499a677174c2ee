// The safetensors container: the length of a JSON header, that header, and the tensors' bytes.
#pragma once

#include <string>
#include <vector>

#include "lib/checkpoint/entry.h"

namespace qk::checkpoint {

// Maps the file, and reads its header alone.
std::vector<StoredTensor> read_safetensors(const std::string &path);

}  // namespace qk::checkpoint
