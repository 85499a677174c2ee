#pragma once

#include <array>
#include <cstdint>

namespace qk {

// The hash that the linker made of the binary that holds this code.
const std::array<uint8_t, 20> &build_id();

}  // namespace qk
