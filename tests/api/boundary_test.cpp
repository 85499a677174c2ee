// What lets a program and a library of different releases meet: statuses, messages and structs.
#include <array>
#include <future>

#include "tests/support/backends.h"
#include "tests/support/plain_weights.h"
#include "tests/support/refusal.h"

namespace qk::test {
namespace {

// As a later release might declare it.
template <typename Struct>
struct Longer {
  explicit Longer(const Struct &value) : known(value) { known.struct_size = sizeof *this; }

  Struct known;
  int64_t added = 0;
};

TEST_CASE("the library has the version of the header", "[api]") {
  CHECK(qk_version() == 10000 * QK_VERSION_MAJOR + 100 * QK_VERSION_MINOR + QK_VERSION_PATCH);
}

TEST_CASE("statuses keep their numbers and names", "[api]") {
  const std::array<std::string, 8> names = {"QK_OK",
                                            "QK_INVALID_ARGUMENT",
                                            "QK_UNSUPPORTED",
                                            "QK_OUT_OF_MEMORY",
                                            "QK_DEVICE_UNAVAILABLE",
                                            "QK_CUDA_ERROR",
                                            "QK_INTERNAL_ERROR",
                                            "QK_BAD_INDEX"};
  for (qk_status status = 0; status < std::ssize(names); ++status) {
    CHECK(qk_status_string(status) == names[status]);
  }
  CHECK(qk_status_string(-1) != nullptr);
  CHECK(qk_status_string(1000) != nullptr);
}

TEST_CASE("the last error belongs to its thread, and outlasts a success", "[api]") {
  REQUIRE_THAT(qk_create(nullptr, nullptr), Refused({"qk_create", "context", "NULL"}));
  const std::string ours = qk_last_error();
  const auto [before, after] = std::async(std::launch::async, [] {
                                 const std::string fresh = qk_last_error();
                                 qk_synchronize(nullptr, nullptr);
                                 return std::pair<std::string, std::string>(fresh, qk_last_error());
                               }).get();
  CHECK(before == "");
  CHECK(after.starts_with("qk_synchronize"));
  create_context(QK_DEVICE_CPU);
  CHECK(qk_last_error() == ours);
}

BACKEND_TEST("the elements of an array lie struct_size bytes apart", "[api]") {
  const PlainWeights plain = random_weights({});
  PackCall call(plain);
  std::array tensors{Longer(call.tensors[0]), Longer(call.tensors[1])};
  call.part.tensors = &tensors[0].known;
  call.part.row_count = 20;
  std::array parts{Longer(call.part), Longer(call.part)};
  parts[1].known.first_row = 20;
  parts[1].known.row_count = 0;
  call.args.parts = &parts[0].known;
  call.args.part_count = 2;
  CHECK(unpack(call.run(context).get()) == plain);

  qk_weights *weights = nullptr;
  tensors[1].added = 1;
  CHECK_THAT(qk_pack_weights(context, &call.args, nullptr, &weights),
             Refused({"tensors[1]"}, QK_UNSUPPORTED));
  tensors[1].known.struct_size = sizeof(qk_tensor);
  CHECK_THAT(qk_pack_weights(context, &call.args, nullptr, &weights),
             Refused({"tensors[1]", "struct_size"}));
}

}  // namespace
}  // namespace qk::test
