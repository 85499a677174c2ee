// Which files of a Hugging Face folder are read. Nothing else in it is ever opened.
#pragma once

#include <string>
#include <vector>

#include "lib/checkpoint/config.h"
#include "lib/checkpoint/entry.h"

namespace qk::checkpoint {

class Folder {
 public:
  explicit Folder(std::string path);

  [[nodiscard]] Config config() const;
  [[nodiscard]] Inventory tensors(const Config &config) const;
  void require_no_adapter() const;

 private:
  [[nodiscard]] bool has(std::string_view name) const;
  [[nodiscard]] std::string path_of(std::string_view name) const;
  [[nodiscard]] std::vector<std::string> ending_in(std::string_view suffix) const;

  [[nodiscard]] ConfigText read_text(std::string_view name) const;
  // From each tensor's name to its file's.
  [[nodiscard]] std::map<std::string, std::string> read_index(std::string_view name) const;

  [[nodiscard]] bool index_names(std::string_view file) const;
  void require_no_rival_of(const std::string &named) const;
  void require_single_file_alone() const;
  [[nodiscard]] Inventory indexed(std::string_view index) const;
  [[nodiscard]] Inventory unindexed() const;
  [[nodiscard]] Inventory all_of(const std::vector<std::string> &files) const;

  std::string path_;
  std::vector<std::string> names_;  // sorted
};

}  // namespace qk::checkpoint
