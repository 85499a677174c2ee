// What lets a program and a library of different releases meet: statuses, messages and structs.
#include <array>
#include <cstddef>
#include <cstring>
#include <future>

#include "tests/support/backends.h"
#include "tests/support/product.h"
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

BACKEND_TEST("a shorter struct gets defaults for the rest", "[api]") {
  const PlainWeights plain = random_weights({});
  PackCall call(plain);
  call.args.struct_size = offsetof(qk_pack_args, block);
  call.args.block_size = -1;
  call.part.struct_size = offsetof(qk_part, first_row);
  call.part.first_row = -1;
  const OwnedWeights weights = call.run(context);

  Product product(context, weights.get(), {});
  product.args.struct_size = offsetof(qk_gemm_args, y_stride);
  product.args.y_stride = product.args.workspace_size = -1;
  product.enqueue();
  CHECK(product.fault(plain) == "");
}

BACKEND_TEST("a longer struct is accepted only if its tail is zero", "[api]") {
  const PlainWeights plain = random_weights({});
  const OwnedWeights weights = pack(context, plain);
  const Product product(context, weights.get(), {});
  Longer args(product.args);
  args.added = int64_t{1} << 62;
  CHECK_THAT(qk_gemm(weights.get(), &args.known, nullptr),
             Refused({"args", "struct_size"}, QK_UNSUPPORTED));
  args.added = 0;
  ok(qk_gemm(weights.get(), &args.known, nullptr));
  CHECK(product.fault(plain) == "");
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

BACKEND_TEST("a result fills just the room that the caller has", "[api]") {
  const OwnedWeights weights = pack(context, random_weights({}));
  auto shorter = sized<qk_weights_format>();
  shorter.struct_size = offsetof(qk_weights_format, k);
  shorter.k = -1;
  ok(qk_get_weights_format(weights.get(), &shorter));
  CHECK(shorter.struct_size == offsetof(qk_weights_format, k));
  CHECK(shorter.n == 48);
  CHECK(shorter.k == -1);

  Longer longer(qk_weights_format{});
  longer.added = -1;
  ok(qk_get_weights_format(weights.get(), &longer.known));
  CHECK(longer.known.k == 256);
  CHECK(longer.added == 0);
}

BACKEND_TEST("a struct_size that was never set is refused", "[api][refusal]") {
  const OwnedWeights weights = pack(context, random_weights({}));
  const qk_weights_format good_format = format_of(weights.get());
  const auto check_with = [&](uint32_t size) {
    const auto refused = [size]<typename Struct>(Struct unset, auto call) {
      unset.struct_size = size;
      CHECK_THAT(call(&unset), Refused({"struct_size"}));
    };
    qk_weights *const w = weights.get();
    qk_context *new_context = nullptr;
    qk_weights *new_weights = nullptr;
    refused(qk_context_options{}, [&](auto *s) { return qk_create(s, &new_context); });
    refused(qk_context_info{}, [&](auto *s) { return qk_get_context_info(context, s); });
    refused(qk_pack_args{},
            [&](auto *s) { return qk_pack_weights(context, s, nullptr, &new_weights); });
    refused(qk_quantize_args{},
            [&](auto *s) { return qk_quantize_weights(context, s, nullptr, &new_weights); });
    refused(qk_weights_format{}, [&](auto *s) { return qk_get_weights_format(w, s); });
    refused(qk_tensor{}, [&](auto *s) { return qk_dequantize(w, s, nullptr); });
    refused(qk_sizes{}, [&](auto *s) { return qk_query_sizes(context, &good_format, 1, s); });
    refused(qk_gemm_args{}, [&](auto *s) { return qk_gemm(w, s, nullptr); });
  };
  check_with(0);
  check_with(UINT32_MAX);
}

}  // namespace
}  // namespace qk::test
