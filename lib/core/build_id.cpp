#include "lib/core/build_id.h"

#include <elf.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "lib/core/arithmetic.h"
#include "lib/core/error.h"

// The linker defines this at the ELF header of the binary being linked.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[];

namespace qk {
namespace {

std::array<uint8_t, 20> read_build_id() {
  const char *image = __ehdr_start;
  const auto *elf = reinterpret_cast<const ElfW(Ehdr) *>(image);
  const std::span segments(reinterpret_cast<const ElfW(Phdr) *>(image + elf->e_phoff),
                           elf->e_phnum);
  const auto first_loaded = std::ranges::find(segments, PT_LOAD, &ElfW(Phdr)::p_type);
  for (const auto &segment : segments) {
    if (segment.p_type != PT_NOTE) {
      continue;
    }
    const auto alignment = static_cast<int64_t>(std::max<uint64_t>(segment.p_align, 4));
    const char *notes = image + (segment.p_vaddr - first_loaded->p_vaddr);
    for (int64_t at = 0; at < static_cast<int64_t>(segment.p_memsz);) {
      const auto *note = reinterpret_cast<const ElfW(Nhdr) *>(notes + at);
      const int64_t name = at + int64_t{sizeof *note};
      const int64_t value = round_up(name + note->n_namesz, alignment);
      if (note->n_type == NT_GNU_BUILD_ID && std::strcmp(notes + name, ELF_NOTE_GNU) == 0) {
        std::array<uint8_t, 20> id{};
        std::memcpy(id.data(), notes + value, std::min<size_t>(note->n_descsz, id.size()));
        return id;
      }
      at = round_up(value + note->n_descsz, alignment);
    }
  }
  fail(QK_INTERNAL_ERROR, "the library has no build ID; link it with --build-id");
}

}  // namespace

const std::array<uint8_t, 20> &build_id() {
  static const std::array<uint8_t, 20> id = read_build_id();
  return id;
}

}  // namespace qk
