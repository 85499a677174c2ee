// Text for people, which quotes files that anyone may have written.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace qk {

// With control characters escaped, so that a name cannot steer a terminal or forge a line of a log.
std::string printable(std::string_view text);

// That, cut short so that the rest of a message still fits.
std::string excerpt(std::string_view text);

// What holds for one layer mostly holds for all, so only the first warning on a topic is kept.
class Warnings {
 public:
  [[nodiscard]] bool has(const std::string &topic) const;
  void add(const std::string &topic, std::string_view text);
  [[nodiscard]] const std::vector<std::string> &texts() const { return texts_; }

 private:
  std::vector<std::string> topics_;
  std::vector<std::string> texts_;
};

}  // namespace qk
