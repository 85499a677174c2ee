// Machines on which CUDA cannot be used. The runtime's answers are made up, so no GPU is needed.

#include <cstring>

#include "lib/api/boundary.h"
#include "lib/cuda/runtime/runtime.h"
#include "tests/stress/wrap.h"
#include "tests/support/refusal.h"

namespace qk::test {
namespace {

struct Machine {
  int driver = CUDART_VERSION;
  cudaError_t start = cudaSuccess;
  int major = 9;
  bool has_pools = true;
  cudaError_t loading = cudaSuccess;
};

const Machine *pretended = nullptr;

struct Pretence {
  explicit Pretence(const Machine &given) : machine(given) { pretended = &machine; }
  ~Pretence() { pretended = nullptr; }
  Pretence(const Pretence &) = delete;
  Pretence &operator=(const Pretence &) = delete;

  Machine machine;
};

}  // namespace

QK_WRAP(cudaDriverGetVersion, int *version) {
  if (pretended == nullptr) {
    return QK_REAL(cudaDriverGetVersion)(version);
  }
  *version = pretended->driver;
  return cudaSuccess;
}

QK_WRAP(cudaGetDeviceCount, int *count) {
  if (pretended == nullptr) {
    return QK_REAL(cudaGetDeviceCount)(count);
  }
  *count = pretended->start == cudaSuccess ? 1 : 0;
  return pretended->start;
}

QK_WRAP(cudaGetDeviceProperties, cudaDeviceProp *properties, int device) {
  if (pretended == nullptr) {
    return QK_REAL(cudaGetDeviceProperties)(properties, device);
  }
  std::memcpy(properties->name, "Some GPU", sizeof "Some GPU");
  properties->major = pretended->major;
  properties->minor = 5;
  properties->memoryPoolsSupported = pretended->has_pools ? 1 : 0;
  return cudaSuccess;
}

QK_WRAP(cudaFuncGetAttributes, cudaFuncAttributes *attributes, const void *kernel) {
  return pretended == nullptr ? QK_REAL(cudaFuncGetAttributes)(attributes, kernel)
                              : pretended->loading;
}

namespace {

qk_status create_on(const Machine &machine, qk_device_type type, int index = 0) {
  const Pretence pretence(machine);
  auto options = sized<qk_context_options>();
  options.device_type = type;
  options.device_index = index;
  qk_context *context = nullptr;
  const qk_status status = qk_create(&options, &context);
  const OwnedContext owner(context);
  CHECK((context == nullptr ? status != QK_OK : info_of(context).device_type == QK_DEVICE_CPU));
  return status;
}

Refused unavailable(std::initializer_list<const char *> words) {
  return Refused(words, QK_DEVICE_UNAVAILABLE);
}

TEST_CASE("with no GPU, the default is the CPU, and asking for one says what to do",
          "[stress][discovery]") {
  const std::pair<Machine, Refused> cases[] = {
      {{.driver = 0, .start = cudaErrorInsufficientDriver},
       unavailable({"no NVIDIA driver", "install one"})},
      {{.start = cudaErrorStubLibrary}, unavailable({"stub", "LD_LIBRARY_PATH"})},
      {{.start = cudaErrorNoDevice}, unavailable({"CUDA_VISIBLE_DEVICES"})}};
  for (const auto &[machine, refusal] : cases) {
    CHECK_THAT(create_on(machine, QK_DEVICE_CUDA), refusal);
    CHECK(create_on(machine, QK_DEVICE_AUTO) == QK_OK);
  }
}

TEST_CASE("a GPU that cannot be used says what to do, and is no reason for the CPU",
          "[stress][discovery]") {
  const std::pair<Machine, Refused> cases[] = {
      {{.driver = 11040, .start = cudaErrorInsufficientDriver},
       unavailable({"supports CUDA 11.4", "update the driver"})},
      {{.start = cudaErrorSystemDriverMismatch}, unavailable({"restart"})},
      {{.start = cudaErrorInitializationError}, unavailable({"forked", "spawn"})},
      {{.start = cudaErrorUnknown}, unavailable({"nvidia-smi"})},
      {{.major = 7}, unavailable({"Some GPU", "7.5", "8.0 or later", "another card"})},
      {{.has_pools = false}, unavailable({"Some GPU", "enable unified memory"})}};
  for (const auto &[machine, refusal] : cases) {
    CHECK_THAT(create_on(machine, QK_DEVICE_CUDA), refusal);
    CHECK_THAT(create_on(machine, QK_DEVICE_AUTO), refusal);
    CHECK(create_on(machine, QK_DEVICE_CPU) == QK_OK);
  }
  CHECK_THAT(create_on({}, QK_DEVICE_CUDA, 1), unavailable({"device_index is 1", "1 device"}));
}

// qk_create gets this far only with a real driver.
TEST_CASE("a card that this build has no code for, or that is taken, says what to do",
          "[stress][discovery]") {
  const auto load_with = [](cudaError_t answer) {
    const Pretence pretence({.loading = answer});
    return api::guarded("qk_create", [] { cuda::load_untyped(nullptr); });
  };
  CHECK_THAT(load_with(cudaErrorNoKernelImageForDevice), unavailable({"QK_CUDA_ARCHITECTURES"}));
  CHECK_THAT(load_with(cudaErrorUnsupportedPtxVersion), unavailable({"update the driver"}));
  CHECK_THAT(load_with(cudaErrorDevicesUnavailable), unavailable({"compute mode"}));
}

}  // namespace
}  // namespace qk::test
