#pragma once

#include <cstdlib>
#include <string_view>

namespace qk::test {

// Whether a variable of the environment is 1.
inline bool is_set(const char *variable) {
  const char *value = std::getenv(variable);
  return value != nullptr && std::string_view(value) == "1";
}

}  // namespace qk::test
