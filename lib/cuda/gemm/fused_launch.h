// Launches the kernels of a FusedPlan.
#pragma once

#include "lib/cuda/gemm/plan.h"
#include "lib/cuda/gemm/tilings.h"

namespace qk::cuda {

void enqueue_staging(const PackedWeights &weights, const Matrix &x, const Matrix &staged,
                     const Launcher &launcher);

void enqueue_product(const PackedWeights &weights, const Product &product, const Tiling &tiling,
                     const Launcher &launcher);

}  // namespace qk::cuda
