#include "lib/cuda/runtime/driver.h"

#include "lib/core/error.h"
#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {
namespace {

// Each as CUDA 12.0 declares it, whichever toolkit this is.
template <typename Function>
void find(Function &function, const char *name) {
  void *address = nullptr;
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableLegacyStream),
        "opening the driver");
#else
  check(cudaGetDriverEntryPoint(name, &address, cudaEnableLegacyStream), "opening the driver");
#endif
  if (address == nullptr) {
    fail(QK_DEVICE_UNAVAILABLE, "the NVIDIA driver has no ", name, "; update it");
  }
  function = reinterpret_cast<Function>(address);
}

}  // namespace

Driver::Driver() {
  find(get_current_context, "cuCtxGetCurrent");
  find(set_current_context, "cuCtxSetCurrent");
  find(get_pointer_attributes, "cuPointerGetAttributes");
  find(encode_tensor_map, "cuTensorMapEncodeTiled");
  find(is_capturing, "cuStreamIsCapturing");
}

}  // namespace qk::cuda
