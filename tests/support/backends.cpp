#include "tests/support/backends.h"

#include <cstdlib>
#include <string_view>
#include <vector>

namespace qk::test {
namespace {

std::vector<BackendTest> &declared_tests() {
  static std::vector<BackendTest> tests;
  return tests;
}

void register_on(const std::string &backend, const BackendTest &test, void (*run)()) {
  const std::string name = test.name + (" (" + backend + ")");
  const std::string tags = test.tags + ("[" + backend + "]");
  REGISTER_TEST_CASE(run, name, tags);
}

}  // namespace

const std::string &why_no_cuda() {
  static const std::string reason = []() -> std::string {
    try {
      create_context(QK_DEVICE_CUDA);
      return "";
    } catch (const std::runtime_error &error) {
      return error.what();
    }
  }();
  return reason;
}

bool declare(const BackendTest &test) {
  declared_tests().push_back(test);
  return true;
}

void register_backend_tests() {
  for (const BackendTest &test : declared_tests()) {
    if (test.on_cpu != nullptr) {
      register_on("cpu", test, test.on_cpu);
    }
    if (why_no_cuda().empty()) {
      register_on("cuda", test, test.on_cuda);
    }
  }
}

TEST_CASE("the CUDA backend is present", "[cuda]") {
  const char *required = std::getenv("QKERNELS_REQUIRE_CUDA");
  if (!why_no_cuda().empty() && (required == nullptr || std::string_view(required) != "1")) {
    SKIP("NO TEST RUNS ON A GPU. " << why_no_cuda());
  }
  CHECK(why_no_cuda() == "");
}

}  // namespace qk::test
