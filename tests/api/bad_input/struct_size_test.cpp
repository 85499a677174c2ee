// Callers of earlier and later releases, whose structs are shorter and longer.
#include <algorithm>
#include <cstddef>
#include <cstring>
#include <set>

#include "tests/api/bad_input/calls.h"
#include "tests/support/backends.h"

namespace qk::test {
namespace {

constexpr size_t kStep = 8;  // by which structs grow

// The outcome when the caller's struct has this size, and every byte from `used` on is `filler`.
Outcome outcome_with(const Scene &scene, const Call &call, const StructArgument &given, size_t size,
                     size_t used, uint8_t filler) {
  Arguments arguments(scene);
  const StructView view = given.view(arguments);
  view.struct_size = static_cast<uint32_t>(size);
  std::ranges::fill(view.bytes.subspan(used), filler);
  return outcome_of(call, arguments);
}

void check_reading(const Scene &scene, const Call &call, const StructArgument &given,
                   size_t whole) {
  for (size_t size = kStep; size < whole; size += kStep) {
    CAPTURE(size);
    if (is_sampled()) {
      CHECK((outcome_with(scene, call, given, size, size, kUnwritten) ==
             outcome_with(scene, call, given, whole, size, 0)));
    }
  }
  const Outcome longer = outcome_with(scene, call, given, whole + kStep, whole, 0);
  CHECK(longer.status == QK_OK);
  CHECK((longer == outcome_with(scene, call, given, whole, whole, 0)));
}

// The struct and its tail, after the call has filled `size` bytes of them.
Bytes filled(const Scene &scene, const Call &call, const StructArgument &given, size_t size) {
  Arguments arguments(scene);
  const StructView view = given.view(arguments);
  view.struct_size = static_cast<uint32_t>(size);
  view.tail = -1;
  ok(call.run(arguments));
  CHECK(view.struct_size == size);
  Bytes bytes(view.bytes.size() + kStep);
  std::ranges::copy(view.bytes, bytes.begin());
  std::memcpy(&bytes[view.bytes.size()], &view.tail, kStep);
  return bytes;
}

void check_filling(const Scene &scene, const Call &call, const StructArgument &given,
                   size_t whole) {
  const Bytes all = filled(scene, call, given, whole);
  for (size_t size = kStep; size <= whole + kStep; size += kStep) {
    CAPTURE(size);
    const Bytes bytes = filled(scene, call, given, size);
    Bytes expected = all;
    std::fill(expected.begin() + whole, expected.end(), 0);
    std::fill(expected.begin() + size, expected.end(), kUnwritten);
    std::copy_n(bytes.begin(), sizeof(uint32_t), expected.begin());
    if (std::string_view(given.type) == "qk_gemm_plan" && size > offsetof(qk_gemm_plan, kernel)) {
      expected[size - 1] = 0;  // a name that is cut short still ends
    }
    CHECK(bytes == expected);
  }
}

TEST_CASE("every struct of the header is tested at other sizes", "[api]") {
  std::set<std::string> tested = {"qk_fault"};  // below
  for (const Call &call : every_call()) {
    for (const StructArgument &given : call.structs) {
      tested.insert(given.type);
    }
  }
  const std::vector<std::string> declared = names_in(QK_HEADER_STRUCTS);
  CHECK(tested == std::set(declared.begin(), declared.end()));
}

BACKEND_TEST("a struct of any size is read with defaults, or filled as far as it goes", "[api]") {
  const Scene scene(context);
  for (const Call &call : every_call()) {
    for (const StructArgument &given : call.structs) {
      INFO(call.name << ", " << given.name);
      Arguments arguments(scene);
      const size_t whole = given.view(arguments).bytes.size();
      (given.role == StructArgument::kFilled ? check_filling : check_reading)(scene, call, given,
                                                                              whole);
    }
  }
}

BACKEND_TEST("a record of faults of any size gets this release's fields", "[api][embedding]") {
  const Scene scene(context);
  const DeviceMatrix indices(context, constant_matrix(QK_INT64, 1, Scene::kIndices, 1000));
  for (const uint32_t size : {size_t{0}, sizeof(qk_fault), sizeof(qk_fault) + kStep}) {
    CAPTURE(size);
    Bytes bytes(sizeof(qk_fault) + kStep);
    std::memcpy(bytes.data(), &size, sizeof size);
    const DeviceBuffer record(context, bytes);
    Arguments arguments(scene);
    arguments.bag.indices = indices.data();
    arguments.bag.fault = reinterpret_cast<qk_fault *>(record.data());
    ok(qk_embedding_bag(&arguments.bag, nullptr));
    ok(qk_synchronize(context, nullptr));

    bytes = record.download();
    qk_fault fault;
    std::memcpy(&fault, bytes.data(), sizeof fault);
    CHECK(fault.struct_size == size);
    CHECK(fault.kind == QK_FAULT_INDEX);
    CHECK(fault.value == 1000);
    CHECK(std::count(bytes.begin() + sizeof fault, bytes.end(), 0) == kStep);
  }
}

}  // namespace
}  // namespace qk::test
