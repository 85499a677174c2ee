#pragma once

#include "lib/core/backend.h"

namespace qk::cuda {

// Fails with QK_DEVICE_UNAVAILABLE, and what to do about it, if the device cannot be used.
DeviceDescription find_device(int index);

}  // namespace qk::cuda
