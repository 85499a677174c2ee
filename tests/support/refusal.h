// A matcher for the status of a call that must fail with a message that holds some words.
//
//   CHECK_THAT(qk_gemm(weights, &args, nullptr), Refused({"x_stride", "-4"}));
#pragma once

#include <qkernels.h>

#include <algorithm>
#include <catch2/matchers/catch_matchers.hpp>
#include <string>
#include <vector>

namespace qk::test {

class Refused : public Catch::Matchers::MatcherBase<qk_status> {
 public:
  explicit Refused(std::initializer_list<const char *> words,
                   qk_status status = QK_INVALID_ARGUMENT)
      : words_(words), status_(status) {}

  bool match(const qk_status &status) const override {
    const std::string message = qk_last_error();
    return status == status_ && std::all_of(words_.begin(), words_.end(), [&](const char *word) {
             return message.find(word) != std::string::npos;
           });
  }

  std::string describe() const override {
    std::string text = std::string("is ") + qk_status_string(status_) + ", with the words";
    for (const char *word : words_) {
      text += std::string(" '") + word + "'";
    }
    return text + " in: " + qk_last_error();
  }

 private:
  std::vector<const char *> words_;
  qk_status status_;
};

}  // namespace qk::test
