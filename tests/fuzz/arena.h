// The memory of a caller. Each buffer ends with its last element, so that the address sanitizer
// sees any access beyond, and the gaps inside it hold NaNs.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
#include <vector>

#include "tests/fuzz/choices.h"

namespace qk::fuzz {

using Shape = std::vector<int64_t>;
using Values = std::function<double(int64_t number)>;  // of elements, with the last axis fastest

// What the library is to make of a struct: beyond its struct_size, the fields are zero.
template <typename Struct>
Struct as_read(const Struct &given) {
  Struct read{};
  std::memcpy(&read, &given, std::clamp<size_t>(given.struct_size, 4, sizeof read));
  return read;
}

// With the last axis fastest. Integers beyond 2^53 are rounded.
std::vector<double> values_of(const qk_tensor &tensor);

class Arena {
 public:
  enum class Strides { kAny, kContiguousRows };

  explicit Arena(Choices &source) : choices(source) {}

  // Aligned to 256 bytes, and full of 0xFF.
  void *allocate(int64_t bytes, bool writable);

  // Any field of these may be spoilt, and any value.
  qk_tensor input(const char *name, qk_dtype type, const Shape &shape, const Values &values,
                  Strides strides = Strides::kAny);
  qk_tensor output(const char *name, qk_dtype type, const Shape &shape,
                   Strides strides = Strides::kAny);
  qk_tensor random_bits(const char *name, qk_dtype type, const Shape &shape);

  // For the rows that a call takes as a pointer. Only the address and a value may be spoilt.
  // Without `values`, they are an output.
  qk_tensor rows(qk_dtype type, int64_t count, int64_t columns, int64_t stride,
                 const Values &values = {});

  qk_tensor dense_copy(const qk_tensor &tensor);

  // An array of structs, each as long as the first says.
  template <typename Struct>
  Struct *place(const std::vector<Struct> &structs, bool writable = false) {
    return static_cast<Struct *>(
        place(std::as_bytes(std::span(structs)), sizeof(Struct), writable));
  }
  template <typename Struct>
  Struct *place(const Struct &value, bool writable = false) {
    return place(std::vector{value}, writable);
  }

  // After a call: only the elements of outputs have changed, and those only if `may_write`.
  void expect_intact(bool may_write);

  Choices &choices;

 private:
  struct Buffer {
    std::unique_ptr<uint8_t, decltype(&std::free)> memory;
    std::vector<uint8_t> before;    // the call
    std::vector<uint8_t> writable;  // a flag for each byte
  };

  qk_tensor describe(const char *name, qk_dtype type, const Shape &shape, Strides strides);
  qk_tensor furnish(qk_tensor tensor, const Values &values);
  void *place(std::span<const std::byte> structs, size_t size, bool writable);
  void remember_last();

  std::vector<Buffer> buffers_;
};

}  // namespace qk::fuzz
