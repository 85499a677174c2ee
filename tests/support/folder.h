// Model folders in a temporary place, with a writer of safetensors that is the tests' own.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tests/support/handles.h"

namespace qk::test {

struct FileTensor {
  std::string name;
  std::string type;  // as safetensors spells it
  std::vector<int64_t> shape;
  std::string bytes;
};

template <typename Element>
FileTensor file_tensor(std::string name, std::string type, std::vector<int64_t> shape,
                       const std::vector<Element> &values) {
  return {
      std::move(name), std::move(type), std::move(shape),
      std::string(reinterpret_cast<const char *>(values.data()), values.size() * sizeof(Element))};
}

inline constexpr int64_t kLayerRows = 32;
inline constexpr int64_t kLayerColumns = 64;
inline constexpr std::string_view kGptqConfig = R"({"hidden_size": 64, "quantization_config":
    {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": true}})";

// In 4-bit GPTQ, with groups of 32. The code of column j is j % 8, and the scale of group g is g
// + 1.
std::vector<FileTensor> gptq_layer(const std::string &name, uint32_t stored_zero = 7);

std::string safetensors_header(const std::vector<FileTensor> &tensors);

class Folder {
 public:
  Folder();
  ~Folder();
  Folder(const Folder &) = delete;
  Folder &operator=(const Folder &) = delete;

  [[nodiscard]] const char *path() const { return path_.c_str(); }

  void write(std::string_view name, std::string_view bytes) const;
  // The first tensor lies `misalignment` bytes past a multiple of 8.
  void write_tensors(std::string_view name, const std::vector<FileTensor> &tensors,
                     size_t misalignment = 0) const;
  void write_tensors(std::string_view name, std::string header,
                     const std::vector<FileTensor> &tensors, size_t misalignment = 0) const;

  [[nodiscard]] OwnedCheckpoint open() const;

 private:
  std::string path_;
};

// With no folder, and so no tensors.
OwnedCheckpoint open_config(const char *config);

}  // namespace qk::test
