// The few driver functions that the runtime lacks, or has only with a current device. They are
// looked up when first needed, so that the library loads on a machine with no driver.
#pragma once

#include <cudaTypedefs.h>

namespace qk::cuda {

struct Driver {
  Driver();

  PFN_cuCtxGetCurrent_v4000 get_current_context;
  PFN_cuCtxSetCurrent_v4000 set_current_context;
  PFN_cuPointerGetAttributes_v7000 get_pointer_attributes;
  PFN_cuTensorMapEncodeTiled_v12000 encode_tensor_map;
  PFN_cuStreamIsCapturing_v10000 is_capturing;
};

inline const Driver &driver() {
  static const Driver functions;
  return functions;
}

}  // namespace qk::cuda
