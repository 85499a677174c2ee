#include "lib/checkpoint/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <utility>

#include "lib/core/error.h"

namespace qk::checkpoint {
namespace {

[[noreturn]] void refuse(const std::string &path, int error) {
  require(error != ENOENT, path, " is missing");
  fail(QK_INVALID_ARGUMENT, "cannot read ", path, ": ", std::generic_category().message(error));
}

}  // namespace

MappedFile::MappedFile(std::string path)
    : path_(std::move(path)), absolute_path_(std::filesystem::absolute(path_)) {
  // Without O_NONBLOCK, opening a pipe would wait for ever.
  const int descriptor = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) {
    refuse(path_, errno);
  }
  const bool is_file = fstat(descriptor, &status_) == 0 && S_ISREG(status_.st_mode);
  size_ = is_file ? status_.st_size : 0;
  void *mapped = size_ == 0 ? nullptr : mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const int error = errno;
  close(descriptor);
  require(is_file, path_, " is not a regular file");
  if (mapped == MAP_FAILED) {
    if (error == ENOMEM) {
      fail(QK_OUT_OF_MEMORY, "cannot map the ", size_, " bytes of ", path_,
           ": the process is out of address space; raise `ulimit -v`");
    }
    refuse(path_, error);
  }
  data_ = static_cast<char *>(mapped);
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) {
    munmap(data_, size_);
  }
}

void MappedFile::require_no_lfs_pointer() const {
  require(!bytes().starts_with("version https://git-lfs"), path_,
          " is only a pointer to the weights; run `git lfs pull`");
}

void MappedFile::require_unchanged() const {
  struct stat now{};
  // If it was removed or replaced, the mapping still holds the old file.
  if (stat(absolute_path_.c_str(), &now) == 0 && now.st_ino == status_.st_ino) {
    require(now.st_size == status_.st_size && now.st_mtim.tv_sec == status_.st_mtim.tv_sec &&
                now.st_mtim.tv_nsec == status_.st_mtim.tv_nsec,
            path_, " has been written since the checkpoint was opened; open it again");
  }
}

void MappedFile::evict(const char *first, size_t count) const {
  // Linux maps up to this much around each page that is read. It is a multiple of any page size.
  constexpr size_t kAround = 64 << 10;
  const size_t offset = first - data_;
  const size_t begin = (offset - std::min(offset, kAround)) / kAround * kAround;
  const size_t end = std::min(offset + count + kAround, size_);
  madvise(data_ + begin, end - begin, MADV_DONTNEED);
}

}  // namespace qk::checkpoint
