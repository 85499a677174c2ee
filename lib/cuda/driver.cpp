#include "lib/cuda/driver.h"

#include <dlfcn.h>

#include "lib/core/error.h"

namespace qk::cuda {
namespace {

template <typename Function>
void look_up(void *library, const char *name, Function &function) {
  function = reinterpret_cast<Function>(library == nullptr ? nullptr : dlsym(library, name));
  if (function == nullptr) {
    fail(QK_DEVICE_UNAVAILABLE, "the NVIDIA driver (libcuda.so.1) has no ", name, "; reinstall it");
  }
}

Driver load_driver() {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  Driver functions{};
  look_up(library, "cuCtxGetCurrent", functions.get_current_context);
  look_up(library, "cuCtxSetCurrent", functions.set_current_context);
  look_up(library, "cuTensorMapEncodeTiled", functions.encode_tensor_map);
  return functions;
}

}  // namespace

const Driver &driver() {
  static const Driver functions = load_driver();
  return functions;
}

}  // namespace qk::cuda
