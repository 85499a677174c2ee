#pragma once

#include <qkernels.h>

#include "lib/core/activation.h"

namespace qk {

// Checks the caller's three fields against each other and the weights, and fills in the defaults.
Activation read_activation(qk_activation kind, double alpha, double limit, bool gated);

}  // namespace qk
