#include "lib/text/messages.h"

#include <algorithm>

namespace qk {

std::string printable(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string shown;
  for (const unsigned char byte : text) {
    // In UTF-8, the controls from U+0080 to U+009F are 0xc2 and then that number.
    const bool is_high_control = shown.ends_with('\xc2') && byte >= 0x80 && byte < 0xa0;
    if (is_high_control) {
      shown.pop_back();
    }
    if (is_high_control || byte < 0x20 || byte == 0x7f) {
      shown += {'\\', 'x', kDigits[byte / 16], kDigits[byte % 16]};
    } else {
      shown += static_cast<char>(byte);
    }
  }
  return shown;
}

std::string excerpt(std::string_view text) {
  size_t length = 160;
  if (text.size() <= length) {
    return printable(text);
  }
  while (length > 0 && (text[length] & 0xc0) == 0x80) {  // the middle of a character
    --length;
  }
  return printable(text.substr(0, length)) + "...";
}

bool Warnings::has(const std::string &topic) const {
  return std::ranges::count(topics_, topic) != 0;
}

void Warnings::add(const std::string &topic, std::string_view text) {
  if (!has(topic)) {
    topics_.push_back(topic);
    texts_.push_back(printable(text));
  }
}

}  // namespace qk
