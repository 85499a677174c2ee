#include "tests/support/folder.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace qk::test {

std::vector<FileTensor> gptq_layer(const std::string &name, uint32_t stored_zero) {
  std::vector<float> scales(kLayerRows, 1);
  scales.resize(2 * kLayerRows, 2);
  return {file_tensor(name + ".qweight", "I32", {kLayerColumns / 8, kLayerRows},
                      std::vector<uint32_t>(kLayerColumns / 8 * kLayerRows, 0x76543210)),
          file_tensor(name + ".qzeros", "I32", {2, kLayerRows / 8},
                      std::vector<uint32_t>(2 * kLayerRows / 8, stored_zero * 0x11111111)),
          file_tensor(name + ".scales", "F32", {2, kLayerRows}, scales)};
}

std::string safetensors_header(const std::vector<FileTensor> &tensors) {
  std::string header = R"({"__metadata__":{"format":"pt"})";
  size_t offset = 0;
  for (const FileTensor &tensor : tensors) {
    header += ",\"" + tensor.name + R"(":{"dtype":")" + tensor.type + R"(","shape":[)";
    for (const int64_t size : tensor.shape) {
      header += (header.ends_with('[') ? "" : ",") + std::to_string(size);
    }
    header += R"(],"data_offsets":[)" + std::to_string(offset) + ",";
    offset += tensor.bytes.size();
    header += std::to_string(offset) + "]}";
  }
  return header + "}";
}

Folder::Folder() : path_(std::filesystem::temp_directory_path() / "qkernels-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) {
    throw std::runtime_error("cannot make " + path_);
  }
}

Folder::~Folder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void Folder::write(std::string_view name, std::string_view bytes) const {
  std::ofstream file(std::filesystem::path(path_) / name, std::ios::binary);
  file.exceptions(std::ios::failbit | std::ios::badbit);
  file << bytes << std::flush;
}

void Folder::write_tensors(std::string_view name, const std::vector<FileTensor> &tensors,
                           size_t misalignment) const {
  write_tensors(name, safetensors_header(tensors), tensors, misalignment);
}

void Folder::write_tensors(std::string_view name, std::string header,
                           const std::vector<FileTensor> &tensors, size_t misalignment) const {
  header.append(8 - header.size() % 8 + misalignment, ' ');
  const uint64_t length = header.size();
  std::string bytes = std::string(reinterpret_cast<const char *>(&length), sizeof length) + header;
  for (const FileTensor &tensor : tensors) {
    bytes += tensor.bytes;
  }
  write(name, bytes);
}

OwnedCheckpoint Folder::open() const {
  qk_checkpoint *checkpoint = nullptr;
  ok(qk_open_checkpoint(path(), nullptr, &checkpoint));
  return OwnedCheckpoint(checkpoint);
}

OwnedCheckpoint open_config(const char *config) {
  auto options = sized<qk_checkpoint_options>();
  options.config = config;
  qk_checkpoint *opened = nullptr;
  ok(qk_open_checkpoint(nullptr, &options, &opened));
  return OwnedCheckpoint(opened);
}

}  // namespace qk::test
