// Tests that run on the backends present. The body is given a fresh `qk_context *context`.
//
//   BACKEND_TEST("an empty batch writes nothing", "[gemm]") { ... }   tagged [cpu], and [cuda]
//   CUDA_TEST("a graph captures the first call", "[graph]") { ... }   tagged [cuda]
//
// FORMAT_TEST and CUDA_FORMAT_TEST make one for each format of the list, and also give `format_id`.
#pragma once

#include <catch2/catch_test_macros.hpp>

#include "lib/core/formats/format.h"
#include "tests/support/handles.h"

namespace qk::test {

// Why there is no CUDA context, or "" if there can be one.
const std::string &why_no_cuda();

// QKERNELS_BRIEF=1 is for compute-sanitizer, under which each launch and wait takes milliseconds.
// Tests then leave out repeats, but still reach every kernel.
bool is_brief();

// For the cases of a sweep: true for all, or in a brief run for a seeded quarter.
bool is_sampled();

struct BackendTest {
  const char *name;
  const char *tags;
  void (*body)(qk_context *, FormatId);
  bool on_cpu;
  bool for_each_format;
};

// Tests are declared before main(), which is too early to look for a GPU, and registered in it.
bool declare(const BackendTest &test);
void register_backend_tests();

}  // namespace qk::test

#define QK_JOIN_TOKENS(a, b) a##b
#define QK_JOIN(a, b) QK_JOIN_TOKENS(a, b)
#define QK_DECLARE_TEST(body, on_cpu, for_each_format, name, tags)    \
  static void body(qk_context *, qk::FormatId);                       \
  [[maybe_unused]] static const bool QK_JOIN(body, _declared) =       \
      qk::test::declare({name, tags, body, on_cpu, for_each_format}); \
  static void body([[maybe_unused]] qk_context *context, [[maybe_unused]] qk::FormatId format_id)
#define QK_TEST(...) QK_DECLARE_TEST(QK_JOIN(test_, __LINE__), __VA_ARGS__)

#define BACKEND_TEST(name, tags) QK_TEST(true, false, name, tags)
#define CUDA_TEST(name, tags) QK_TEST(false, false, name, tags)
#define FORMAT_TEST(name, tags) QK_TEST(true, true, name, tags)
#define CUDA_FORMAT_TEST(name, tags) QK_TEST(false, true, name, tags)
