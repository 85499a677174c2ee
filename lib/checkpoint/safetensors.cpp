#include "lib/checkpoint/safetensors.h"

#include <algorithm>
#include <cstring>

#include "lib/checkpoint/files.h"
#include "lib/core/error.h"
#include "lib/text/json.h"
#include "lib/text/messages.h"

namespace qk::checkpoint {
namespace {

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr size_t kMaxRank = 64;

struct Type {
  std::string_view code;
  std::string_view name;
  int bytes;
  DType type = DType::kNone;
};

constexpr std::array kTypes = {
    Type{"F16", "float16", 2, DType::kFloat16},
    Type{"BF16", "bfloat16", 2, DType::kBFloat16},
    Type{"F32", "float32", 4, DType::kFloat32},
    Type{"U8", "uint8", 1, DType::kUInt8},
    Type{"I8", "int8", 1, DType::kInt8},
    Type{"I32", "int32", 4, DType::kInt32},
    Type{"I64", "int64", 8, DType::kInt64},
    Type{"BOOL", "bool", 1},
    Type{"I16", "int16", 2},
    Type{"U16", "uint16", 2},
    Type{"U32", "uint32", 4},
    Type{"U64", "uint64", 8},
    Type{"F64", "float64", 8},
    Type{"C64", "complex64", 8},
    Type{"F8_E4M3", "float8_e4m3fn", 1, DType::kFloat8E4M3},
    Type{"F8_E5M2", "float8_e5m2", 1},
    Type{"F8_E8M0", "float8_e8m0fnu", 1, DType::kFloat8E8M0},
};

// Collects a file's tensors, and names the file in every refusal.
class Reader {
 public:
  explicit Reader(const std::string &path) : file_(std::make_shared<MappedFile>(path)) {}

  std::vector<StoredTensor> read() {
    const std::string_view header = split();
    const JsonDocument document(header, file_->path() + " is cut short or damaged: its header");
    file_->evict(header.data(), header.size());
    std::vector<StoredTensor> tensors;
    for (const auto &[name, description] : document.root().members()) {
      if (name != "__metadata__") {
        tensors.push_back(tensor(name, description));
      }
    }
    require_tiling(tensors);
    return tensors;
  }

 private:
  template <typename... Pieces>
  void expect(bool condition, const Pieces &...pieces) const {
    require(condition, file_->path(), " is cut short or damaged: ", pieces...);
  }

  // Returns the header, and keeps what follows it.
  std::string_view split() {
    const std::string_view bytes = file_->bytes();
    file_->require_no_lfs_pointer();
    uint64_t length = 0;
    expect(bytes.size() >= sizeof length, "it has only ", bytes.size(), " bytes");
    std::memcpy(&length, bytes.data(), sizeof length);
    const uint64_t room = std::min<uint64_t>(bytes.size() - sizeof length, kMaxHeaderBytes);
    expect(length <= room, "its header claims ", length, " bytes, but may have at most ", room);
    payload_ = bytes.substr(sizeof length + length);
    return bytes.substr(sizeof length, length);
  }

  [[nodiscard]] std::vector<int64_t> sizes(std::string_view name, Json description,
                                           std::string_view key) const {
    const Json list = description[key];
    expect(list.is(QK_SETTING_LIST) && list.integer() <= int64_t{kMaxRank}, "the ", key, " of ",
           name, " must be a list of at most ", kMaxRank, " sizes");
    std::vector<int64_t> values;
    for (const Json item : list.items()) {
      expect(item.is(QK_SETTING_INTEGER) && item.integer() >= 0, "the ", key, " of ", name,
             " holds what is no size");
      values.push_back(item.integer());
    }
    return values;
  }

  [[nodiscard]] StoredTensor tensor(std::string_view name, Json description) const {
    if (name.size() > kMaxNameBytes || name.find('\0') != std::string_view::npos) {
      fail(QK_INVALID_ARGUMENT, file_->path(), " has the tensor ", excerpt(name),
           ", but a name has at most ", kMaxNameBytes, " bytes, and no NUL");
    }
    const std::string_view code = description["dtype"].text();
    expect(!code.empty(), name, " has no dtype");
    const std::vector<int64_t> offsets = sizes(name, description, "data_offsets");
    expect(offsets.size() == 2 && offsets[0] <= offsets[1], name, " has no pair of data_offsets");
    expect(offsets[1] <= std::ssize(payload_), name, " ends at byte ", offsets[1], " of ",
           payload_.size());
    StoredTensor tensor{.name = std::string(name),
                        .type_name = excerpt(code) + " of safetensors",
                        .shape = sizes(name, description, "shape"),
                        .bytes = offsets[1] - offsets[0],
                        .data = payload_.data() + offsets[0],
                        .file = file_};

    // A tensor of a newer type is listed all the same, since it may never be needed.
    if (const auto *type = std::ranges::find(kTypes, code, &Type::code); type != kTypes.end()) {
      tensor.type_name = type->name;
      tensor.type = type->type;
      int64_t bytes = std::ranges::count(tensor.shape, 0) == 0 ? type->bytes : 0;
      for (const int64_t size : tensor.shape) {
        expect(!__builtin_mul_overflow(bytes, size, &bytes), "the shape of ", name,
               " is too large");
      }
      expect(bytes == tensor.bytes, name, " has ", tensor.bytes, " bytes, but its shape needs ",
             bytes);
    }
    return tensor;
  }

  // The format leaves no byte unused or shared, which is its only guard against a wrong offset.
  void require_tiling(const std::vector<StoredTensor> &tensors) const {
    std::vector<std::pair<const char *, int64_t>> spans;
    spans.reserve(tensors.size());
    for (const StoredTensor &tensor : tensors) {
      spans.emplace_back(tensor.data, tensor.bytes);
    }
    std::ranges::sort(spans);
    const char *next = payload_.data();
    for (const auto &[first, bytes] : spans) {
      expect(first == next, "its tensors overlap or leave a gap, at byte ", next - payload_.data());
      next += bytes;
    }
    expect(next == payload_.data() + payload_.size(), "bytes follow its last tensor");
  }

  std::shared_ptr<const MappedFile> file_;
  std::string_view payload_;
};

}  // namespace

std::vector<StoredTensor> read_safetensors(const std::string &path) { return Reader(path).read(); }

}  // namespace qk::checkpoint
