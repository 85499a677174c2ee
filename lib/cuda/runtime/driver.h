// The few driver functions that the runtime lacks. They are looked up when first needed, so that
// the library loads on a machine with no driver.
#pragma once

#include <cuda.h>

#include "lib/cuda/runtime/shared_library.h"

namespace qk::cuda {

struct Driver {
  SharedLibrary library{QK_DEVICE_UNAVAILABLE, "a CUDA context needs the driver", {"libcuda.so.1"}};
  decltype(&cuCtxGetCurrent) get_current_context = library.find("cuCtxGetCurrent");
  decltype(&cuCtxSetCurrent) set_current_context = library.find("cuCtxSetCurrent");
  decltype(&cuPointerGetAttributes) get_pointer_attributes = library.find("cuPointerGetAttributes");
  decltype(&cuTensorMapEncodeTiled) encode_tensor_map = library.find("cuTensorMapEncodeTiled");
};

inline const Driver &driver() {
  static const Driver functions;
  return functions;
}

}  // namespace qk::cuda
