#include "lib/checkpoint/gguf_file.h"

#include <algorithm>
#include <set>

#include "lib/checkpoint/files.h"
#include "lib/core/arithmetic.h"
#include "lib/core/error.h"
#include "lib/import/ggml_types.h"
#include "lib/text/json.h"

namespace qk::checkpoint {
namespace {

class GgufReader {
 public:
  GgufReader(const std::string &path, Warnings &warnings)
      : file_(std::make_shared<MappedFile>(path)), rest_(file_->bytes()), warnings_(warnings) {}

  GgufFile read() {
    read_version();
    const auto tensors = take<uint64_t>();
    const auto keys = take<uint64_t>();
    require_room(keys, kLeastPairBytes, "keys");
    require_room(tensors, kLeastTensorBytes, "tensors");
    require(tensors <= kMaxTensors && keys <= kMaxTensors, file_->path(), " has ", tensors,
            " tensors and ", keys, " keys, but may have at most ", kMaxTensors, " of each");
    read_metadata(keys);
    std::vector<uint64_t> offsets;
    while (offsets.size() < tensors) {
      result_.tensors.push_back(read_tensor());
      offsets.push_back(take<uint64_t>());
    }
    const std::string_view header = file_->bytes().substr(0, position());
    file_->evict(header.data(), header.size());
    place_tensors(offsets);
    return std::move(result_);
  }

 private:
  enum class Value : uint32_t {
    kUInt8,
    kInt8,
    kUInt16,
    kInt16,
    kUInt32,
    kInt32,
    kFloat32,
    kBool,
    kText,
    kList,
    kUInt64,
    kInt64,
    kFloat64
  };

  struct ElementType {
    uint32_t id;
    const char *name;
    int bytes;
    DType type;
  };

  static constexpr std::array kElementTypes = {ElementType{0, "float32", 4, DType::kFloat32},
                                               ElementType{1, "float16", 2, DType::kFloat16},
                                               ElementType{24, "int8", 1, DType::kInt8},
                                               ElementType{25, "int16", 2, DType::kNone},
                                               ElementType{26, "int32", 4, DType::kInt32},
                                               ElementType{27, "int64", 8, DType::kInt64},
                                               ElementType{28, "float64", 8, DType::kNone},
                                               ElementType{30, "bfloat16", 2, DType::kBFloat16}};

  static constexpr int kLeastPairBytes = 8 + 4 + 1;
  static constexpr int kLeastTensorBytes = 8 + 4 + 4 + 8;
  static constexpr uint32_t kMaxDimensions = 4;
  static constexpr int kMaxNesting = 16;
  static constexpr int64_t kUsualAlignment = 32;
  static constexpr int64_t kUnknownSize = -1;

  template <typename... Pieces>
  void expect(bool condition, const Pieces &...pieces) const {
    require(condition, file_->path(), " is cut short or damaged: ", pieces...);
  }

  [[nodiscard]] int64_t position() const { return rest_.data() - file_->bytes().data(); }

  void require_room(uint64_t count, int least_bytes, const char *things) const {
    expect(count <= rest_.size() / least_bytes, "at byte ", position(), " it claims ", count, " ",
           things, ", but only ", rest_.size(), " bytes follow");
  }

  template <typename Number>
  Number take() {
    Number number{};
    expect(rest_.size() >= sizeof number, "it ends inside its header");
    rest_.copy(reinterpret_cast<char *>(&number), sizeof number);
    rest_.remove_prefix(sizeof number);
    return number;
  }

  std::string_view take_text() {
    const auto size = take<uint64_t>();
    require_room(size, 1, "bytes of text");
    const std::string_view text = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return text;
  }

  std::string take_name() {
    const std::string_view name = take_text();
    if (name.size() > kMaxNameBytes || name.find('\0') != std::string_view::npos ||
        as_utf8(name) != name) {
      fail(QK_INVALID_ARGUMENT, file_->path(), " has the name ",
           excerpt(as_utf8(name.substr(0, kMaxNameBytes))), ", but a name is at most ",
           kMaxNameBytes, " bytes of UTF-8, with no NUL");
    }
    return std::string(name);
  }

  void read_version() {
    file_->require_no_lfs_pointer();
    require(rest_.starts_with("GGUF"), file_->path(), " is not a folder, nor a file of GGUF");
    rest_.remove_prefix(4);
    const auto version = take<uint32_t>();
    if (version == __builtin_bswap32(2) || version == __builtin_bswap32(3)) {
      fail(QK_UNSUPPORTED, file_->path(),
           " is big-endian, but qkernels reads only little-endian GGUF");
    }
    if (version != 2 && version != 3) {
      fail(QK_UNSUPPORTED, file_->path(), " is GGUF version ", version,
           ", but qkernels reads only 2 and 3");
    }
  }

  void read_metadata(uint64_t count) {
    std::set<std::string> keys;
    json_.start_object();
    while (keys.size() < count) {
      key_ = take_name();
      expect(keys.insert(key_).second, "it has the key ", key_, " twice");
      json_.text(key_);
      if (const auto integer = read_value(take<Value>(), 0)) {
        result_.integers[key_] = *integer;
      }
    }
    json_.end_object();
    result_.metadata = json_.written();
  }

  // Writes it as JSON, and also returns it if it is an integer.
  std::optional<int64_t> read_value(Value type, int depth) {
    require(json_.written().size() <= kMaxJsonBytes, "the metadata of ", file_->path(),
            " is more than ", kMaxJsonBytes, " bytes as JSON");
    const auto integer = [this](int64_t value) {
      json_.integer(value);
      return value;
    };
    switch (type) {
      case Value::kUInt8:
        return integer(take<uint8_t>());
      case Value::kInt8:
        return integer(take<int8_t>());
      case Value::kUInt16:
        return integer(take<uint16_t>());
      case Value::kInt16:
        return integer(take<int16_t>());
      case Value::kUInt32:
        return integer(take<uint32_t>());
      case Value::kInt32:
        return integer(take<int32_t>());
      case Value::kInt64:
        return integer(take<int64_t>());
      case Value::kUInt64: {
        const auto value = take<uint64_t>();
        json_.natural(value);
        return std::min<uint64_t>(value, INT64_MAX);
      }
      case Value::kFloat32:
        json_.number(take<float>());
        break;
      case Value::kFloat64:
        json_.number(take<double>());
        break;
      case Value::kBool:
        json_.boolean(take<uint8_t>() != 0);
        break;
      case Value::kText:
        read_text();
        break;
      case Value::kList:
        read_list(depth);
        break;
      default:
        expect(false, key_, " has the type ", static_cast<uint32_t>(type), ", which GGUF lacks");
    }
    return std::nullopt;
  }

  // Some old tokenizers hold bytes, and the model is of use without them.
  void read_text() {
    const std::string_view text = take_text();
    require(text.size() <= kMaxJsonBytes, key_, " in ", file_->path(), " is longer than ",
            kMaxJsonBytes, " bytes");
    const std::string valid = as_utf8(text);
    if (valid != text) {
      warnings_.add("not UTF-8", key_ + " has bytes that are not UTF-8, which are given as U+FFFD");
    }
    json_.text(valid);
  }

  void read_list(int depth) {
    require(depth < kMaxNesting, key_, " in ", file_->path(), " nests more than ", kMaxNesting,
            " lists");
    const auto type = take<Value>();
    const auto count = take<uint64_t>();
    require_room(count, 1, "elements");
    json_.start_list();
    for (uint64_t i = 0; i < count; ++i) {
      read_value(type, depth + 1);
    }
    json_.end_list();
  }

  GgufTensor read_tensor() {
    GgufTensor tensor;
    StoredTensor &stored = tensor.stored;
    stored.name = take_name();
    stored.file = file_;
    const auto rank = take<uint32_t>();
    expect(rank <= kMaxDimensions, stored.name, " has ", rank, " dimensions");
    int64_t elements = 1;
    int64_t bound = 8;  // of any product of its sizes and an element's
    while (stored.shape.size() < rank) {
      const auto size = take<int64_t>();
      expect(size >= 0 && !__builtin_mul_overflow(bound, std::max<int64_t>(size, 1), &bound),
             "the shape of ", stored.name, " is too large");
      stored.shape.insert(stored.shape.begin(), size);
      elements *= size;
    }

    const auto id = take<uint32_t>();
    if (const auto *plain = std::ranges::find(kElementTypes, id, &ElementType::id);
        plain != kElementTypes.end()) {
      stored.type_name = plain->name;
      stored.type = plain->type;
      stored.bytes = elements * plain->bytes;
      return tensor;
    }
    tensor.quantized_as = id;
    if (const ggml::Type *type = ggml::find_type(id)) {
      expect(rank > 0 && stored.shape.back() % type->columns == 0, "the rows of ", stored.name,
             " are not whole blocks of ", type->name);
      stored.type_name = type->name;
      stored.bytes = type->row_bytes(elements);
    } else {
      stored.type_name = concat("type ", id, " of ggml");
      stored.bytes = kUnknownSize;
    }
    return tensor;
  }

  // From the last in the file to the first, so that each can be held against the next.
  void place_tensors(const std::vector<uint64_t> &offsets) {
    const int64_t alignment = result_.integer("general.alignment", kUsualAlignment);
    expect(alignment > 0 && alignment <= UINT32_MAX, "general.alignment is ", alignment);
    const std::string_view data =
        rest_.substr(std::min<size_t>(round_up(position(), alignment) - position(), rest_.size()));
    std::multimap<uint64_t, StoredTensor *> places;
    for (size_t i = 0; i < offsets.size(); ++i) {
      places.emplace(offsets[i], &result_.tensors[i].stored);
    }
    uint64_t end = data.size();
    for (auto place = places.rbegin(); place != places.rend(); ++place) {
      const auto [offset, tensor] = *place;
      expect(offset % alignment == 0, tensor->name, " is not aligned to ", alignment, " bytes");
      if (tensor->bytes == 0) {
        tensor->data = data.data();
        continue;
      }
      expect(offset < end && tensor->bytes <= static_cast<int64_t>(end - offset), tensor->name,
             end == data.size() ? " ends beyond it" : " overlaps another tensor");
      tensor->data = data.data() + offset;
      tensor->bytes =
          tensor->bytes == kUnknownSize ? static_cast<int64_t>(end - offset) : tensor->bytes;
      end = offset;
    }
  }

  std::shared_ptr<const MappedFile> file_;
  std::string_view rest_;
  Warnings &warnings_;
  std::string key_;  // whose value is being read
  JsonWriter json_;
  GgufFile result_;
};

}  // namespace

GgufFile read_gguf_file(const std::string &path, Warnings &warnings) {
  return GgufReader(path, warnings).read();
}

}  // namespace qk::checkpoint
