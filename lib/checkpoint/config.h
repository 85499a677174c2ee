// A model's config files, and the writer's rules that they call for.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "lib/checkpoint/module.h"
#include "lib/text/json.h"
#include "lib/text/messages.h"

namespace qk::checkpoint {

struct ConfigText {
  ConfigText(std::string_view bytes, std::string where);

  std::string place;
  std::string text;  // UTF-8
};

// What a quantizer keeps beside config.json.
struct QuantizerFile {
  ConfigText text;
  std::string_view usual_method;  // if its name implies one
};

class Config {
 public:
  // From config.json, or from its quantization_config alone. The other files fill its gaps.
  explicit Config(ConfigText model, const std::vector<QuantizerFile> &others = {});

  [[nodiscard]] const std::string &text() const { return model_.text; }
  [[nodiscard]] const std::string &place() const { return model_.place; }
  [[nodiscard]] Json root() const { return documents_.front().root(); }
  [[nodiscard]] const Warnings &warnings() const { return warnings_; }

  // The file that the settings call the model's, if any.
  [[nodiscard]] const std::string &weights_file() const { return weights_file_; }

  // Null if no quantization is described.
  [[nodiscard]] const Rules *rules() const { return rules_.get(); }

 private:
  ConfigText model_;
  std::vector<JsonDocument> documents_;
  Warnings warnings_;
  std::string weights_file_;
  std::unique_ptr<const Rules> rules_;
};

}  // namespace qk::checkpoint
