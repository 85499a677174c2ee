// Each bad input of each call gets a status and a message, changes nothing, and harms no later
// call.
#include <algorithm>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <set>

#include "tests/api/bad_input/calls.h"
#include "tests/support/backends.h"

namespace qk::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

void check_refusal(const Scene &scene, const Call &call, const BadInput &input) {
  INFO(input.description);
  const std::vector<Bytes> memory = scene.memory();
  Arguments arguments(scene);
  input.spoil(arguments);
  const Bytes image = arguments.image();

  const qk_status status = call.run(arguments);
  const std::string message = qk_last_error();
  CHECK(status == input.status);
  CHECK_THAT(message, StartsWith(call.name + ": "));
  for (const std::string &words : input.words) {
    CHECK_THAT(message, ContainsSubstring(words));
  }
  CHECK(qk_synchronize(scene.context, nullptr) == QK_OK);
  CHECK((arguments.image() == image));
  CHECK((scene.memory() == memory));
}

Outcome good_outcome(const Scene &scene, const Call &call) {
  Arguments arguments(scene);
  return outcome_of(call, arguments);
}

void check_refusals(const Scene &scene,
                    const std::function<std::vector<BadInput>(const Call &)> &inputs_of) {
  for (const Call &call : every_call()) {
    INFO(call.name);
    const Outcome before = good_outcome(scene, call);
    INFO("the latest error: " << qk_last_error());
    REQUIRE(before.status == QK_OK);
    scene.reset();
    for (const BadInput &input : inputs_of(call)) {
      check_refusal(scene, call, input);
    }
    CHECK((good_outcome(scene, call) == before));
  }
}

void check_misplaced_memory(const Scene &scene, qk_context *owner, const std::string &place) {
  const OwnedMemory memory = allocate(owner, scene.out.size());
  check_refusals(scene, [&](const Call &call) {
    std::vector<BadInput> inputs;
    for (const DevicePointer &pointer : call.device_pointers) {
      inputs.push_back({pointer.name,
                        [set = pointer.set, &memory](Arguments &a) { set(a, memory.get()); },
                        {call.name + ": " + pointer.name, place}});
    }
    return inputs;
  });
}

TEST_CASE("every call of the header is in the tables of bad input", "[api][refusal]") {
  std::set<std::string> tested = {"qk_last_error", "qk_status_string", "qk_version"};  // never fail
  for (const Call &call : every_call()) {
    tested.insert(call.name);
  }
  const std::vector<std::string> declared = names_in(QK_HEADER_CALLS);
  CHECK(tested == std::set(declared.begin(), declared.end()));
}

BACKEND_TEST("every call refuses bad arguments", "[api][refusal]") {
  check_refusals(Scene(context), [](const Call &call) { return call.bad_inputs; });
}

BACKEND_TEST("every call refuses a null handle, and one of another kind", "[api][refusal]") {
  const Scene scene(context);
  std::array<int64_t, 8> zeros{};
  const std::pair<std::string, void *> handles[] = {
      {"a qk_context", context},
      {"a qk_weights", scene.int4.get()},
      {"a qk_embedding_table", scene.byte_table.handle.get()},
      {"a qk_experts", scene.experts.get()},
      {"a qk_checkpoint", scene.checkpoint.get()},
      {"no handle of this library", zeros.data()},
      {"NULL", nullptr}};
  check_refusals(scene, [&](const Call &call) {
    const std::string expected = "a " + std::string(call.handle);
    std::vector<BadInput> inputs;
    for (const auto &[kind, handle] : handles) {
      if (!call.handle.empty() && kind != expected && (handle || !call.takes_null_handle)) {
        inputs.push_back({kind,
                          [given = handle](Arguments &a) { a.replace_handles(given); },
                          {" is " + kind, "must be " + expected}});
      }
    }
    return inputs;
  });
}

BACKEND_TEST("every call refuses a null struct, and one that it cannot read", "[api][refusal]") {
  check_refusals(Scene(context), [](const Call &call) {
    std::vector<BadInput> inputs;
    for (const StructArgument &given : call.structs) {
      const std::string name = given.name;
      const auto view = given.view;
      if (given.role == StructArgument::kRead || given.role == StructArgument::kFilled) {
        inputs.push_back(
            {name, [=](Arguments &a) { view(a).is_null = true; }, {name + " is NULL"}});
      }
      for (const uint32_t size : {0U, 20U, UINT32_MAX - 7}) {
        inputs.push_back({name,
                          [=](Arguments &a) { view(a).struct_size = size; },
                          {name, "struct_size of " + std::to_string(size)}});
      }
      if (given.role != StructArgument::kFilled) {
        const auto use_a_later_field = [=](Arguments &a) {
          view(a).struct_size += sizeof view(a).tail;
          view(a).tail = two_to(62);
        };
        inputs.push_back({name, use_a_later_field, {name, "newer library"}, QK_UNSUPPORTED});
      }
    }
    return inputs;
  });
}

CUDA_TEST("every call refuses host memory where it needs device memory", "[api][refusal]") {
  const Scene scene(context);
  check_misplaced_memory(scene, scene.other_context.get(), "host memory");
}

CUDA_TEST("every call refuses another device's memory", "[api][refusal]") {
  auto options = sized<qk_context_options>();
  options.device_type = QK_DEVICE_CUDA;
  options.device_index = 1;
  qk_context *second = nullptr;
  if (qk_create(&options, &second) == QK_DEVICE_UNAVAILABLE) {
    SKIP("NOT TESTED WITH TWO GPUS. " << qk_last_error());
  }
  const OwnedContext owned(second);
  const Scene scene(context);
  check_misplaced_memory(scene, second, "CUDA device 1");

  // Unpacking may write there, but only to dense tensors.
  const OwnedMemory memory = allocate(second, scene.out.size());
  const auto with_gaps = [&](Arguments &a) {
    a.unpacked[1].data = memory.get();
    a.unpacked[1].strides[0] = 4;
  };
  const std::vector<Call> calls = weights_calls();
  scene.reset();
  check_refusal(scene, *std::ranges::find(calls, "qk_unpack_weights", &Call::name),
                {"strided scales", with_gaps, {"another device", "dense"}});
}

BACKEND_TEST("quantizing a table does not read its mapping", "[api][embedding]") {
  const Scene scene(context);
  const std::vector<Call> calls = embedding_calls();
  const Call &call = *std::ranges::find(calls, "qk_quantize_embedding", &Call::name);
  Arguments arguments(scene);
  arguments.mapping.struct_size = 0;
  const Outcome outcome = outcome_of(call, arguments);
  CHECK(outcome.status == QK_OK);
  CHECK((outcome == good_outcome(scene, call)));
}

}  // namespace
}  // namespace qk::test
