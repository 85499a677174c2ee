// The few driver functions that the runtime lacks. They are looked up when first needed, so that
// the library loads on a machine with no driver.
#pragma once

#include <cuda.h>

namespace qk::cuda {

struct Driver {
  decltype(&cuCtxGetCurrent) get_current_context;
  decltype(&cuCtxSetCurrent) set_current_context;
  decltype(&cuTensorMapEncodeTiled) encode_tensor_map;
};

const Driver &driver();

}  // namespace qk::cuda
