// The RMS norm before a product: each row of x becomes gain * x / sqrt(mean(x * x) + eps).
#pragma once

#include "lib/core/dtype.h"

namespace qk::cuda {

struct Norm {
  const void *gain = nullptr;  // for each column of x
  DType gain_type = DType::kNone;
  int32_t gain_size = 0;  // in bytes; 0 if there is no norm
  float eps = 0;
  float inverse_columns = 0;

  [[nodiscard]] QK_HOST_DEVICE bool is_present() const { return gain_size != 0; }
};

}  // namespace qk::cuda
