// A model's tensors, sorted by its config's rules into quantized layers and the rest.
#pragma once

#include <qkernels.h>

#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "lib/checkpoint/config.h"
#include "lib/checkpoint/entry.h"

namespace qk::checkpoint {

class Checkpoint {
 public:
  // The warnings are those so far.
  Checkpoint(std::shared_ptr<const Config> config, Inventory inventory, const OnHost &on_host,
             Warnings warnings);

  // From a container that tells its layers itself.
  Checkpoint(std::shared_ptr<const Config> config, std::vector<Entry> entries, Warnings warnings);

  [[nodiscard]] const std::shared_ptr<const Config> &config() const { return config_; }
  [[nodiscard]] std::span<const char *const> warnings() const { return warning_texts_; }
  [[nodiscard]] std::span<const Entry> entries() const { return entries_; }
  [[nodiscard]] const Entry *find(std::string_view name) const;

  // Views of the entry's tensors, which last until it is released as often as it was described.
  std::span<const qk_tensor> describe(const Entry &entry) const;
  void release(const Entry &entry) const;

 private:
  struct Description {
    int64_t users = 0;
    std::vector<qk_tensor> views;
    std::vector<std::vector<char>> copies;  // of tensors that the file does not align
    std::vector<std::vector<int32_t>> repacked;
  };

  void list(std::vector<Entry> entries);

  std::shared_ptr<const Config> config_;
  Warnings warnings_;
  std::vector<const char *> warning_texts_;
  std::vector<Entry> entries_;
  std::map<std::string_view, const Entry *> by_name_;
  mutable std::mutex mutex_;
  mutable std::map<const Entry *, Description> descriptions_;
};

}  // namespace qk::checkpoint
