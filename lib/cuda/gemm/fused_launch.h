// Launches the kernels of a FusedPlan.
#pragma once

#include "kernels/gemm/staging.h"
#include "lib/cuda/gemm/plan.h"
#include "lib/cuda/gemm/tilings.h"

namespace qk::cuda {

RowArgs row_args(const StagingArgs &staging, const Norm &norm);

void enqueue_staging(const PackedWeights &weights, const Matrix &x, const Norm &norm,
                     const Matrix &staged, const Launcher &launcher);

// With routes, the weights are the first expert's.
void enqueue_product(const PackedWeights &weights, const Product &product, const Tiling &tiling,
                     const Launcher &launcher, const Routes &routes = {});

// Writes the tensor map with which TMA cuts panels of `rows` rows out of x.
void describe_panels(const Matrix &x, int rows, void *map);

}  // namespace qk::cuda
