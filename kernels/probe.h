// A kernel that is never launched. Its attributes tell what code the driver has chosen for a card:
// only in sm_90a's may it have more than one thread.
#pragma once

#include "kernels/kernel.h"

namespace qk::cuda {

Kernel<int> probe_kernel();

}  // namespace qk::cuda
