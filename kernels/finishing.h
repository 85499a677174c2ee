// Turns float32 sums that cuBLAS has left in the workspace into y. It takes a grid of any size.
#pragma once

#include "kernels/kernel.h"
#include "kernels/product.h"

namespace qk::cuda {

struct FinishingArgs {
  Product product;
  Matrix sums;           // of weights with their gains; a row for each row of y
  int64_t first_column;  // in y
};

Kernel<FinishingArgs> finishing_kernel();

}  // namespace qk::cuda
