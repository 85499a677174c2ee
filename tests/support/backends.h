// Tests that run on the backends present. The body is given a fresh `qk_context *context`.
//
//   BACKEND_TEST("an empty batch writes nothing", "[gemm]") { ... }   tagged [cpu], and [cuda]
//   CUDA_TEST("a graph captures the first call", "[graph]") { ... }   tagged [cuda]
#pragma once

#include <catch2/catch_test_macros.hpp>

#include "tests/support/handles.h"

namespace qk::test {

// Why there is no CUDA context, or "" if there can be one.
const std::string &why_no_cuda();

struct BackendTest {
  const char *name;
  const char *tags;
  void (*on_cpu)();  // may be null
  void (*on_cuda)();
};

// Tests are declared before main(), which is too early to look for a GPU, and registered in it.
bool declare(const BackendTest &test);
void register_backend_tests();

template <void (*Body)(qk_context *), qk_device_type Type>
void run_on() {
  Body(create_context(Type).get());
}

}  // namespace qk::test

#define QK_JOIN_TOKENS(a, b) a##b
#define QK_JOIN(a, b) QK_JOIN_TOKENS(a, b)
#define QK_DECLARE_TEST(body, on_cpu, name, tags)                                                \
  static void body(qk_context *);                                                                \
  [[maybe_unused]] static const bool QK_JOIN(body, _declared) =                                  \
      qk::test::declare({name, tags, (on_cpu) ? qk::test::run_on<body, QK_DEVICE_CPU> : nullptr, \
                         qk::test::run_on<body, QK_DEVICE_CUDA>});                               \
  static void body([[maybe_unused]] qk_context *context)

#define BACKEND_TEST(name, tags) QK_DECLARE_TEST(QK_JOIN(test_, __LINE__), true, name, tags)
#define CUDA_TEST(name, tags) QK_DECLARE_TEST(QK_JOIN(test_, __LINE__), false, name, tags)
