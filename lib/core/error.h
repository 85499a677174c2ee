// Failures travel as exceptions inside the library; lib/api turns them into a status and a text.
#pragma once

#include <qkernels.h>

#include <locale>
#include <sstream>
#include <stdexcept>
#include <string>

namespace qk {

class Error : public std::runtime_error {
 public:
  Error(qk_status status, const std::string &message)
      : std::runtime_error(message), status_(status) {}
  [[nodiscard]] qk_status status() const { return status_; }

 private:
  qk_status status_;
};

template <typename... Pieces>
std::string concat(const Pieces &...pieces) {
  std::ostringstream text;
  text.imbue(std::locale::classic());  // the host program's locale must not group our digits
  text.exceptions(std::ios::badbit);   // or running out of memory would cut the text short
  (text << ... << pieces);
  return text.str();
}

template <typename... Pieces>
[[noreturn]] void fail(qk_status status, const Pieces &...pieces) {
  throw Error(status, concat(pieces...));
}

// Refuses a bad argument. The message names the argument, its value and the rule.
template <typename... Pieces>
void require(bool condition, const Pieces &...pieces) {
  if (!condition) [[unlikely]] {
    fail(QK_INVALID_ARGUMENT, pieces...);
  }
}

}  // namespace qk
