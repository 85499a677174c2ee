#pragma once

#include <qkernels.h>

#include <memory>

#include "lib/core/backend.h"

namespace qk {

// The backend of the device that the options ask for.
std::shared_ptr<Backend> open_device(const qk_context_options &options);

}  // namespace qk
