#include "tests/api/bad_input/calls.h"

#include <ranges>

namespace qk::test {

std::vector<Call> every_call() {
  std::vector<Call> calls;
  for (const auto &some : {context_calls(), weights_calls(), checkpoint_calls(), product_calls(),
                           embedding_calls(), experts_calls()}) {
    calls.insert(calls.end(), some.begin(), some.end());
  }
  return calls;
}

Outcome outcome_of(const Call &call, Arguments &arguments) {
  const Scene &scene = arguments.scene;
  scene.reset();
  const qk_status status = call.run(arguments);
  if (arguments.results.has_weights()) {
    ok(qk_dequantize(arguments.results.weights, &arguments.out, nullptr));
  }
  ok(qk_synchronize(scene.context, nullptr));
  const auto bytes = [](const StructView &view) {
    return Bytes(view.bytes.begin(), view.bytes.end());
  };
  return {status, scene.out.download(), arguments.results.size, bytes(arguments.plan.view()),
          bytes(arguments.sizes.view())};
}

std::vector<BadInput> operator+(std::vector<BadInput> first, const std::vector<BadInput> &second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::vector<BadInput> bad_matrices(const std::string &name, qk_tensor &(*tensor)(Arguments &)) {
  std::vector<BadInput> inputs;
  const auto add = [&](const char *words, void (*change)(qk_tensor &)) {
    inputs.push_back(
        {name + ": " + words, [=](Arguments &a) { change(tensor(a)); }, {"'" + name + "'", words}});
  };
  add("NULL data", [](qk_tensor &t) { t.data = nullptr; });
  add("aligned", [](qk_tensor &t) { t.data = past(t.data, 1); });
  add("dtype of 0", [](qk_tensor &t) { t.dtype = 0; });
  add("dtype of 99", [](qk_tensor &t) { t.dtype = kUnknown; });
  add("is int8", [](qk_tensor &t) { t.dtype = QK_INT8; });
  add("rank of -1", [](qk_tensor &t) { t.rank = -1; });
  add("rank of 5", [](qk_tensor &t) { t.rank = 5; });
  add("must be", [](qk_tensor &t) { t.rank = 1; });
  add("shape[0] = 0", [](qk_tensor &t) { t.shape[0] = 0; });
  add("shape[1] = -1", [](qk_tensor &t) { t.shape[1] = -1; });
  add("too large", [](qk_tensor &t) { t.shape[0] = INT64_MAX; });
  add("strides[0] = -1", [](qk_tensor &t) { t.strides[0] = -1; });
  add("too large", [](qk_tensor &t) { t.strides[0] = INT64_MAX; });
  return inputs;
}

std::vector<std::string> names_in(std::string_view list) {
  std::vector<std::string> names;
  for (const auto name : std::views::split(list, ',')) {
    names.emplace_back(name.begin(), name.end());
  }
  return names;
}

}  // namespace qk::test
