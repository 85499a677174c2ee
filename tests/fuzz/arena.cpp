#include "tests/fuzz/arena.h"

#include <cmath>

#include "lib/core/dtype.h"
#include "tests/fuzz/checks.h"

namespace qk::fuzz {
namespace {

constexpr int64_t kMaxElements = 1 << 20;

int element_bytes(const qk_tensor &tensor) { return size_of(DType{tensor.dtype}); }

// Where each element lies. None, for a tensor that the library must refuse without reading it.
std::vector<int64_t> places_of(const qk_tensor &tensor) {
  if (element_bytes(tensor) == 0 || tensor.rank < 0 || tensor.rank > 4) {
    return {};
  }
  const bool dense = std::count(tensor.strides, tensor.strides + tensor.rank, 0) == tensor.rank;
  std::vector<int64_t> places{0};
  for (int64_t axis = tensor.rank - 1; axis >= 0; --axis) {
    const int64_t inner = std::ssize(places);
    const int64_t size = tensor.shape[axis];
    const int64_t stride = dense ? inner : tensor.strides[axis];
    if (size < 1 || size > kMaxElements || (size > 1 && (stride < 0 || stride > kMaxElements))) {
      return {};
    }
    places.resize(inner * size);
    for (int64_t i = inner; i < inner * size; ++i) {
      places[i] = places[i - inner] + stride;
    }
  }
  return places;
}

void store(const qk_tensor &tensor, int64_t place, double value) {
  if (const DType type{tensor.dtype}; is_float(type)) {
    store_float(tensor.data, type, place, static_cast<float>(value));
  } else {
    const int64_t integer = std::abs(value) < 0x1p63 ? static_cast<int64_t>(value) : INT64_MIN;
    std::memcpy(static_cast<char *>(tensor.data) + place * size_of(type), &integer, size_of(type));
  }
}

}  // namespace

std::vector<double> values_of(const qk_tensor &tensor) {
  std::vector<double> values;
  for (const int64_t place : places_of(as_read(tensor))) {
    values.push_back(load_number(tensor.data, DType{tensor.dtype}, place));
  }
  return values;
}

void *Arena::allocate(int64_t bytes, bool writable) {
  void *memory = nullptr;
  expect(posix_memalign(&memory, 256, bytes) == 0, "the fuzzer has memory");
  std::memset(memory, 0xFF, bytes);
  buffers_.push_back({{static_cast<uint8_t *>(memory), &std::free},
                      std::vector<uint8_t>(bytes, 0xFF),
                      std::vector<uint8_t>(bytes, writable)});
  return memory;
}

void Arena::remember_last() {
  Buffer &last = buffers_.back();
  std::copy_n(last.memory.get(), last.before.size(), last.before.begin());
}

qk_tensor Arena::describe(const char *name, qk_dtype type, const Shape &shape, Strides strides) {
  auto tensor = choices.sized<qk_tensor>();
  tensor.name = name;
  tensor.dtype = choices.number(type);
  tensor.rank = choices.number(std::ssize(shape));
  std::ranges::fill(tensor.shape, 1);
  std::ranges::copy(shape, tensor.shape);
  if (choices.coin()) {
    const bool any = strides == Strides::kAny;
    const int64_t rank = std::ssize(shape);
    const int64_t turn = any ? choices.between(0, 3) : 0;
    int64_t stride = any ? choices.between(1, 2) : 1;
    for (int64_t step = rank - 1; step >= 0; --step) {
      const int64_t axis = (step + turn) % rank;
      tensor.strides[axis] = stride;
      stride = stride * shape[axis] + choices.between(0, 3);
    }
  }
  const int64_t axis = choices.between(0, std::max<int64_t>(std::ssize(shape), 1) - 1);
  tensor.shape[axis] = choices.count(tensor.shape[axis]);
  tensor.strides[axis] = choices.stride(tensor.strides[axis]);
  return as_read(tensor);
}

qk_tensor Arena::furnish(qk_tensor tensor, const Values &values) {
  const std::vector<int64_t> places = places_of(tensor);
  const int bytes = element_bytes(tensor);
  const int64_t extent = places.empty() ? 0 : (places.back() + 1) * bytes;
  const int64_t lead = bytes * choices.between(0, 3);
  tensor.data = static_cast<char *>(allocate(lead + extent + (extent == 0), false)) + lead;
  for (int64_t number = 0; number < std::ssize(places); ++number) {
    if (values) {
      store(tensor, places[number], values(number));
    } else {
      std::fill_n(&buffers_.back().writable[lead + places[number] * bytes], bytes, true);
    }
  }
  if (values && !places.empty() && choices.spoils()) {
    store(tensor, places[choices.noise(std::ssize(places))],
          choices.among<double>({NAN, INFINITY, 3e38, -3e38, 65504, 1e-40, 0, -1, 255, 0x1p31 - 1,
                                 0x1p32, 0x1p62, static_cast<double>(choices.between(1, 255))}));
  }
  remember_last();
  if (choices.spoils()) {
    tensor.data = bytes > 1 && choices.coin() ? static_cast<char *>(tensor.data) + 1 : nullptr;
  }
  return tensor;
}

qk_tensor Arena::input(const char *name, qk_dtype type, const Shape &shape, const Values &values,
                       Strides strides) {
  return furnish(describe(name, type, shape, strides), values);
}

qk_tensor Arena::output(const char *name, qk_dtype type, const Shape &shape, Strides strides) {
  return furnish(describe(name, type, shape, strides), {});
}

qk_tensor Arena::random_bits(const char *name, qk_dtype type, const Shape &shape) {
  // A double has too few bits for an int64, so each takes them at one end or the other.
  return input(name, type, shape, [&](int64_t) {
    const int shift = type == QK_INT64 && choices.noise(2) == 1 ? 11 : 0;
    return static_cast<double>(choices.noise(1LL << 53) << shift);
  });
}

qk_tensor Arena::rows(qk_dtype type, int64_t count, int64_t columns, int64_t stride,
                      const Values &values) {
  return furnish({sizeof(qk_tensor),
                  type,
                  nullptr,
                  nullptr,
                  2,
                  {count, columns},
                  {stride == 0 ? columns : stride, 1}},
                 values);
}

qk_tensor Arena::dense_copy(const qk_tensor &tensor) {
  const std::vector<int64_t> places = places_of(tensor);
  const int bytes = element_bytes(tensor);
  auto *copy = static_cast<char *>(allocate(std::ssize(places) * bytes, false));
  for (size_t i = 0; i < places.size(); ++i) {
    std::memcpy(copy + i * bytes, static_cast<char *>(tensor.data) + places[i] * bytes, bytes);
  }
  remember_last();
  qk_tensor dense = tensor;
  dense.struct_size = sizeof dense;
  dense.data = copy;
  std::ranges::fill(dense.strides, 0);
  return dense;
}

void *Arena::place(std::span<const std::byte> structs, size_t size, bool writable) {
  const auto size_at = [&](size_t at) {
    uint32_t stated = 0;
    std::memcpy(&stated, &structs[at], sizeof stated);
    return stated;
  };
  const uint32_t first = structs.empty() ? 0 : size_at(0);
  const size_t pitch = first >= 4 && first <= size + 8 ? first : 4;
  const size_t count = structs.size() / size;
  auto *memory = static_cast<char *>(allocate(count * pitch, writable));
  std::memset(memory, 0, count * pitch);
  for (size_t i = 0; i < count; ++i) {
    std::memcpy(memory + i * pitch, &structs[i * size], std::min(size, pitch));
    if (size_at(i * size) >= size && first >= size && pitch >= size) {
      std::memcpy(memory + i * pitch, &first, sizeof first);  // one caller has one sizeof
    }
  }
  if (count > 0 && pitch > size && choices.spoils()) {
    memory[count * pitch - 1] = 1;  // a field of a later release
  }
  remember_last();
  return choices.spoils() ? nullptr : memory;
}

void Arena::expect_intact(bool may_write) {
  for (auto &[memory, before, writable] : buffers_) {
    if (std::equal(before.begin(), before.end(), memory.get())) {
      continue;
    }
    expect(may_write, "a refused call writes nothing");
    for (size_t i = 0; i < before.size(); ++i) {
      expect(writable[i] != 0 || memory.get()[i] == before[i], "a call writes only its outputs");
    }
    std::copy_n(memory.get(), before.size(), before.begin());
  }
}

}  // namespace qk::fuzz
