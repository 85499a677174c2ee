// Every call of the C interface that can fail, with what it takes and the ways to get that wrong.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tests/api/bad_input/scene.h"

namespace qk::test {

struct BadInput {
  std::string description;
  std::function<void(Arguments &)> spoil;
  std::vector<std::string> words;  // of the message
  qk_status status = QK_INVALID_ARGUMENT;
};

struct StructArgument {
  enum Role {
    kRead,
    kOptional,  // read, unless it is NULL
    kNested,    // read through a pointer in another
    kFilled,
  };

  const char *type;
  const char *name;
  Role role;
  StructView (*view)(Arguments &);
};

// A pointer that must be to device memory.
struct DevicePointer {
  const char *name;
  void (*set)(Arguments &, void *);
};

struct Call {
  std::string name;
  qk_status (*run)(Arguments &);
  std::string_view handle{};  // the type of the one that it takes
  bool takes_null_handle = false;
  std::vector<StructArgument> structs{};
  std::vector<DevicePointer> device_pointers{};
  std::vector<BadInput> bad_inputs{};  // besides those that follow from the fields above
};

std::vector<Call> context_calls();
std::vector<Call> weights_calls();
std::vector<Call> checkpoint_calls();
std::vector<Call> product_calls();
std::vector<Call> embedding_calls();
std::vector<Call> experts_calls();

std::vector<Call> every_call();

struct Outcome {
  qk_status status;
  Bytes out;  // with the values of any weights that the call made
  int64_t size;
  Bytes plan;
  Bytes sizes;

  bool operator==(const Outcome &) const = default;
};

// Runs the call on unwritten memory, and waits.
Outcome outcome_of(const Call &call, Arguments &arguments);

std::vector<BadInput> operator+(std::vector<BadInput> first, const std::vector<BadInput> &second);

// The ways to spoil any tensor of two dimensions whose elements are 16-bit floats.
std::vector<BadInput> bad_matrices(const std::string &name, qk_tensor &(*tensor)(Arguments &));

// The names in one of the lists that the build reads from the header.
std::vector<std::string> names_in(std::string_view list);

inline constexpr int32_t kUnknown = 99;  // in every enumeration
inline constexpr uint64_t kUnknownFlag = uint64_t{1} << 40;

constexpr int64_t two_to(int power) { return int64_t{1} << power; }

inline uint8_t *past(const void *memory, int64_t bytes) {
  return static_cast<uint8_t *>(const_cast<void *>(memory)) + bytes;
}

}  // namespace qk::test

// The tables' shorthand. In each, `a` is the Arguments.
#define QK_CALL(function, ...) \
  .name = #function, .run = [](Arguments &a) { return function(__VA_ARGS__); }
#define QK_STRUCT(type, name, role, field)                                         \
  StructArgument {                                                                 \
    #type, name, StructArgument::role, [](Arguments &a) { return (field).view(); } \
  }
#define QK_DEVICE(name, field)                                                               \
  DevicePointer {                                                                            \
    name, [](Arguments &a, void *memory) { (field) = static_cast<decltype(field)>(memory); } \
  }
#define QK_BAD(change, ...)                                 \
  BadInput {                                                \
    #change, +[](Arguments &a) { change; }, { __VA_ARGS__ } \
  }
