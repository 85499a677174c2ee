#pragma once

#include <array>
#include <cstdint>

namespace qk {

// A hash of the library's sources and its compiler. cmake/build_id.cmake writes the definition.
const std::array<uint8_t, 20> &build_id();

}  // namespace qk
