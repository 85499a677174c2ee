// A small valid file of GGUF, and edits to it.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace qk::fuzz {

class GgufBytes {
 public:
  // A layer of the type, a stack of two, and a float tensor.
  explicit GgufBytes(uint32_t ggml_type) {
    put<uint32_t>(3).put<uint64_t>(3).put<uint64_t>(4);
    text("general.alignment").put<uint32_t>(4).put<uint32_t>(8);
    text("split.count").put<uint32_t>(2).put<uint16_t>(1);
    text("tokens").put<uint32_t>(9).put<uint32_t>(8).put<uint64_t>(2).text("a").text("é");
    text("lists").put<uint32_t>(9).put<uint32_t>(9).put<uint64_t>(1);
    put<uint32_t>(6).put<uint64_t>(1).put(0.5F);
    tensor("norm.weight", {3}, 0, 0);
    tensor("up.weight", {256, 2}, ggml_type, 16);
    tensor("exps.weight", {256, 1, 2}, ggml_type, 16 + kLayerBytes);
    header_bytes_ = bytes.size();
    bytes.append(8 + 16 + 2 * kLayerBytes, '\x11');
  }

  // Four bytes make an edit: its kind, two for where, and what to put there.
  void edit(std::span<const uint8_t, 4> choice) {
    constexpr std::array<uint64_t, 8> kNumbers = {0,        1,          32,        256,
                                                  1U << 19, UINT32_MAX, INT64_MAX, UINT64_MAX};
    const size_t place = choice[1] + 256 * choice[2];
    const size_t at =
        std::min(choice[0] % 4 < 2 ? place % header_bytes_ : place % 2048, bytes.size());
    if (choice[0] % 4 == 0) {
      bytes.replace(at, 8,
                    reinterpret_cast<const char *>(&kNumbers.at(choice[3] % kNumbers.size())), 8);
    } else if (choice[0] % 16 == 2) {
      bytes.erase(at, choice[3]);
    } else {
      bytes.replace(at, 1, 1, static_cast<char>(choice[3]));
    }
  }

  std::string bytes = "GGUF";

 private:
  static constexpr uint64_t kLayerBytes = 544;  // of 512 weights in Q8_0

  template <typename Number>
  GgufBytes &put(Number number) {
    bytes.append(reinterpret_cast<const char *>(&number), sizeof number);
    return *this;
  }

  GgufBytes &text(std::string_view value) {
    put<uint64_t>(value.size()).bytes += value;
    return *this;
  }

  void tensor(std::string_view name, std::initializer_list<uint64_t> sizes, uint32_t type,
              uint64_t offset) {
    text(name).put(static_cast<uint32_t>(sizes.size()));
    for (const uint64_t size : sizes) {
      put(size);
    }
    put(type).put(offset);
  }

  size_t header_bytes_ = 0;
};

}  // namespace qk::fuzz
