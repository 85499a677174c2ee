#include "tests/support/backends.h"

#include <vector>

#include "lib/core/error.h"
#include "tests/support/environment.h"
#include "tests/support/random.h"

namespace qk::test {
namespace {

std::vector<BackendTest> &declared_tests() {
  static std::vector<BackendTest> tests;
  return tests;
}

Random &sampler() {
  static Random random(0);
  return random;
}

class Invoker final : public Catch::ITestInvoker {
 public:
  Invoker(const BackendTest &test, qk_device_type type, FormatId format)
      : test_(test), type_(type), format_(format) {}

  void invoke() const override {
    sampler() = Random(static_cast<int>(format_));  // so that a test fails alone as among others
    test_.body(create_context(type_).get(), format_);
  }

 private:
  BackendTest test_;
  qk_device_type type_;
  FormatId format_;
};

void register_on(qk_device_type type, const BackendTest &test) {
  const std::string backend = type == QK_DEVICE_CPU ? "cpu" : "cuda";
  const std::string tags = test.tags + ("[" + backend + "]");
  for (int index = 0; index < (test.for_each_format ? std::ssize(all_formats()) : 1); ++index) {
    const std::string format =
        test.for_each_format ? concat(all_formats()[index].name, " on ") : "";
    const std::string name = concat(test.name, " (", format, backend, ")");
    const Catch::AutoReg registered(
        Catch::Detail::make_unique<Invoker>(test, type, FormatId{index}), CATCH_INTERNAL_LINEINFO,
        {}, {name, tags});
  }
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

bool is_brief() { return is_set("QKERNELS_BRIEF"); }

bool is_sampled() { return !is_brief() || sampler().one_in(4); }

bool declare(const BackendTest &test) {
  declared_tests().push_back(test);
  return true;
}

void register_backend_tests() {
  for (const BackendTest &test : declared_tests()) {
    if (test.on_cpu) {
      register_on(QK_DEVICE_CPU, test);
    }
    if (why_no_cuda().empty()) {
      register_on(QK_DEVICE_CUDA, test);
    }
  }
}

TEST_CASE("the CUDA backend is present", "[cuda]") {
  if (!why_no_cuda().empty() && !is_set("QKERNELS_REQUIRE_CUDA")) {
    SKIP("NO TEST RUNS ON A GPU. " << why_no_cuda());
  }
  CHECK(why_no_cuda() == "");
}

}  // namespace qk::test
