#pragma once

#include <qkernels.h>

#include "lib/core/backend.h"

namespace qk {

void hadamard_transform(Backend &backend, const qk_hadamard_args &args, qk_stream stream);

}  // namespace qk
