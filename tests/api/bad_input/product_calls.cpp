#include <cmath>

#include "tests/api/bad_input/calls.h"

namespace qk::test {
namespace {

void give_workspace(Arguments &a, const void *memory, int64_t size = 256) {
  a.gemm.workspace = past(memory, 0);
  a.gemm.workspace_size = size;
}

// What every product and its plan refuse.
std::vector<BadInput> bad_descriptions() {
  return {QK_BAD(a.gemm.m = -1, "m is -1"),
          QK_BAD(a.gemm.m = two_to(31), "m is 2147483648"),
          QK_BAD(a.gemm.m = INT64_MAX, "m is 9223372036854775807"),
          QK_BAD(a.gemm.x_type = 0, "type is 0"),
          QK_BAD(a.gemm.x_type = kUnknown, "type is 99"),
          QK_BAD(a.gemm.x_type = QK_INT8, "type is int8"),
          QK_BAD(a.gemm.x = past(a.gemm.x, 1), "x is at", "aligned"),
          QK_BAD(a.gemm.y = past(a.gemm.y, 1), "y is at", "aligned"),
          QK_BAD(a.gemm.bias = past(a.gemm.bias, 1), "bias is at", "aligned")};
}

// In fields that the flat calls lack.
std::vector<BadInput> bad_options() {
  return {QK_BAD(a.gemm.y_type = QK_INT32, "y_type is int32"),
          QK_BAD(a.gemm.bias_type = kUnknown, "bias_type is 99"),
          QK_BAD(a.gemm.flags = kUnknownFlag, "flags is"),
          QK_BAD(a.gemm.x_precision = QK_INT8, "x_precision is 5"),
          QK_BAD(a.gemm.x_stride = 255, "x_stride is 255", "256"),
          QK_BAD(a.gemm.x_stride = INT64_MAX, "x_stride", "too large"),
          QK_BAD(a.gemm.y_stride = 63, "y_stride is 63", "64"),
          QK_BAD(a.gemm.y_stride = -64, "y_stride is -64"),
          QK_BAD((a.gemm.flags = QK_GEMM_TRANSPOSED, a.gemm.y_stride = 64), "y_stride", "256"),
          QK_BAD(a.gemm.addend_stride = 63, "addend_stride is 63", "64"),
          QK_BAD(a.gemm.addend = past(a.gemm.addend, 1), "addend is at", "aligned"),
          QK_BAD(a.gemm.workspace_size = 256, "workspace_size is 256", "NULL"),
          QK_BAD(give_workspace(a, a.scene.workspace.data(), -1), "workspace_size is -1"),
          QK_BAD(give_workspace(a, a.scene.workspace.data(), INT64_MAX), "workspace_size is 9223"),
          QK_BAD(give_workspace(a, a.scene.workspace.data() + 16), "workspace is at", "aligned")};
}

void give_norm(Arguments &a, const void *gain, double eps = 1e-6) {
  a.gemm.norm_gain = gain;
  a.gemm.norm_eps = eps;
}

BadInput unsupported(BadInput input) {
  input.status = QK_UNSUPPORTED;
  return input;
}

// Those that need gated weights are in ops/fusion_test.cpp.
std::vector<BadInput> bad_fusions() {
  return {QK_BAD(give_norm(a, a.gemm.x, 0), "norm_eps is 0", "positive"),
          QK_BAD(give_norm(a, a.gemm.x, -1), "norm_eps is -1"),
          QK_BAD(give_norm(a, a.gemm.x, NAN), "norm_eps is nan"),
          QK_BAD(give_norm(a, a.gemm.x, 1e-60), "norm_eps is 1e-60", "float32"),
          QK_BAD(give_norm(a, past(a.gemm.x, 1)), "norm_gain is at", "aligned"),
          QK_BAD(a.gemm.norm_gain_type = QK_INT8, "norm_gain_type is int8"),
          QK_BAD(a.gemm.activation = kUnknown, "activation is 99"),
          QK_BAD(a.gemm.activation = -1, "activation is -1"),
          QK_BAD(a.gemm.activation = QK_ACTIVATION_SWIGLU_OAI, "swiglu_oai", "gated"),
          QK_BAD(a.gemm.alpha = 2, "alpha is 2", "swiglu_oai"),
          QK_BAD((a.gemm.activation = QK_ACTIVATION_SILU, a.gemm.limit = 7), "limit is 7", "gated"),
          unsupported(QK_BAD((a.gemm.flags = QK_GEMM_TRANSPOSED, give_norm(a, a.gemm.x)),
                             "norm_gain", "transposed")),
          unsupported(QK_BAD((a.gemm.flags = QK_GEMM_TRANSPOSED, a.gemm.activation = 1),
                             "activation", "transposed")),
          unsupported(QK_BAD((a.weights = a.layer, give_norm(a, a.gemm.x)), "norm_gain", "QuIP#")),
          unsupported(QK_BAD((a.weights = a.layer, a.gemm.activation = 1), "activation", "QuIP#"))};
}

std::vector<BadInput> bad_buffers() {
  return {QK_BAD(a.gemm.x = nullptr, "x is NULL"), QK_BAD(a.gemm.y = nullptr, "y is NULL"),
          QK_BAD(a.gemm.y = past(a.gemm.x, 0), "y overlaps x"),
          QK_BAD(a.gemm.y = past(a.gemm.x, 2 * Scene::kM * Scene::kK - 2), "y overlaps x"),
          QK_BAD(a.gemm.bias = a.gemm.y, "y overlaps bias")};
}

std::vector<DevicePointer> flat_pointers() {
  return {QK_DEVICE("x", a.gemm.x), QK_DEVICE("y", a.gemm.y), QK_DEVICE("bias", a.gemm.bias)};
}

Call gemm_call() {
  std::vector<DevicePointer> pointers = flat_pointers();
  pointers.push_back(QK_DEVICE("addend", a.gemm.addend));
  pointers.push_back({"norm_gain", [](Arguments &a, void *memory) { give_norm(a, memory); }});
  pointers.push_back({"workspace", [](Arguments &a, void *memory) { give_workspace(a, memory); }});
  return {
      QK_CALL(qk_gemm, a.weights, a.gemm.get(), nullptr), .handle = "qk_weights",
      .structs = {QK_STRUCT(qk_gemm_args, "args", kRead, a.gemm)}, .device_pointers = pointers,
      .bad_inputs =
          bad_descriptions() + bad_options() + bad_fusions() + bad_buffers() +
          std::vector{
              QK_BAD(a.gemm.y = past(block_of(a.weights).data, 0), "y overlaps the weights' block"),
              QK_BAD(a.gemm.addend = past(a.gemm.y, 2), "y overlaps addend"),
              QK_BAD((a.gemm.addend = a.gemm.y, a.gemm.addend_stride = 66), "y overlaps addend"),
              QK_BAD(a.gemm.norm_eps = 1, "norm_eps is 1", "no norm_gain"),
              QK_BAD(give_norm(a, a.gemm.y), "y overlaps norm_gain"),
              QK_BAD(give_workspace(a, a.gemm.x), "workspace overlaps x"),
              QK_BAD(give_workspace(a, a.gemm.y), "y overlaps workspace"),
              QK_BAD((a.weights = a.layer, give_workspace(a, a.scene.workspace.data())),
                     "workspace_size is 256", "needs")}};
}

template <auto Function, auto Weights>
Call flat_call(const char *name) {
  return {.name = name,
          .run =
              [](Arguments &a) {
                return Function(a.*Weights, a.gemm.x_type, a.gemm.m, a.gemm.x, a.gemm.bias,
                                a.gemm.y, nullptr);
              },
          .handle = "qk_weights",
          .device_pointers = flat_pointers(),
          .bad_inputs = bad_descriptions() + bad_buffers() +
                        std::vector{QK_BAD(a.gemm.x_type = QK_FLOAT32, "dtype is float32"),
                                    QK_BAD(a.*Weights = a.*Weights == a.int8 ? a.layer : a.int8,
                                           "qk_gemm takes any")}};
}

Call hadamard_call() {
  return {QK_CALL(qk_hadamard, a.context, a.hadamard.get(), nullptr), .handle = "qk_context",
          .structs = {QK_STRUCT(qk_hadamard_args, "args", kRead, a.hadamard)},
          .device_pointers = {QK_DEVICE("x", a.hadamard.x), QK_DEVICE("y", a.hadamard.y)},
          .bad_inputs = {QK_BAD(a.hadamard.m = -1, "m is -1"),
                         QK_BAD(a.hadamard.m = two_to(31), "m is 2147483648"),
                         QK_BAD(a.hadamard.length = 0, "length is 0"),
                         QK_BAD(a.hadamard.length = -256, "length is -256"),
                         QK_BAD(a.hadamard.length = 100, "length is 100"),
                         QK_BAD(a.hadamard.length = two_to(23), "length is 8388608"),
                         QK_BAD(a.hadamard.length = INT64_MIN, "length is -9223"),
                         QK_BAD(a.hadamard.transposed = 2, "transposed is 2"),
                         QK_BAD(a.hadamard.x_type = 0, "x_type is 0"),
                         QK_BAD(a.hadamard.y_type = kUnknown, "y_type is 99"),
                         QK_BAD(a.hadamard.x = nullptr, "x is NULL"),
                         QK_BAD(a.hadamard.y = nullptr, "y is NULL"),
                         QK_BAD(a.hadamard.x = past(a.hadamard.x, 1), "x is at", "aligned"),
                         QK_BAD(a.hadamard.x_stride = 255, "x_stride is 255", "256"),
                         QK_BAD(a.hadamard.y_stride = -256, "y_stride is -256"),
                         QK_BAD(a.hadamard.y_stride = INT64_MAX, "y_stride", "too large"),
                         QK_BAD(a.hadamard.y = past(a.hadamard.x, 0), "y overlaps x")}};
}

}  // namespace

std::vector<Call> product_calls() {
  return {gemm_call(),
          flat_call<qk_gemm_w4a16, &Arguments::weights>("qk_gemm_w4a16"),
          flat_call<qk_gemm_w8a16, &Arguments::int8>("qk_gemm_w8a16"),
          flat_call<qk_matvec_e8p, &Arguments::layer>("qk_matvec_e8p"),
          hadamard_call(),
          {QK_CALL(qk_plan_gemm, a.weights, a.gemm.get(), a.plan.get()), .handle = "qk_weights",
           .structs = {QK_STRUCT(qk_gemm_args, "args", kRead, a.gemm),
                       QK_STRUCT(qk_gemm_plan, "plan", kFilled, a.plan)},
           .bad_inputs = bad_descriptions() + bad_options() + bad_fusions()}};
}

}  // namespace qk::test
