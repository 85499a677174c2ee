#pragma once

#include "kernels/weights/conversion.h"
#include "lib/core/embedding/row_quantizer.h"

namespace qk::cuda::embedding {

struct QuantizeArgs {
  RowQuantizeTask task;
  FirstFault *fault;  // a row
};

// A warp takes a row. The grid has any size, in whole warps.
Kernel<QuantizeArgs> quantize_kernel();

}  // namespace qk::cuda::embedding
