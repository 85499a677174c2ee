// Files, mapped for reading.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <string>
#include <string_view>

namespace qk::checkpoint {

class MappedFile {
 public:
  // Refuses anything but a regular file, or a link to one.
  explicit MappedFile(std::string path);
  ~MappedFile();
  MappedFile(const MappedFile &) = delete;
  MappedFile &operator=(const MappedFile &) = delete;

  [[nodiscard]] const std::string &path() const { return path_; }
  [[nodiscard]] std::string_view bytes() const { return {data_, size_}; }

  void require_no_lfs_pointer() const;

  // Reading a page that a writer has cut off would kill the process.
  void require_unchanged() const;

  // Drops these of its bytes from the process's memory. They stay readable.
  void evict(const char *first, size_t count) const;

 private:
  std::string path_;
  std::string absolute_path_;
  struct stat status_{};
  char *data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace qk::checkpoint
