#include "lib/cuda/gemm/cublas.h"

#include "lib/core/error.h"
#include "lib/cuda/runtime/runtime.h"
#include "lib/cuda/runtime/shared_library.h"

namespace qk::cuda {
namespace {

// The C declaration of cublasGemmEx_64, which C++ sees overloaded.
using Gemm = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int64_t,
                                int64_t, int64_t, const void *, const void *, cudaDataType, int64_t,
                                const void *, cudaDataType, int64_t, const void *, void *,
                                cudaDataType, int64_t, cublasComputeType_t, cublasGemmAlgo_t);

struct Functions {
  // These functions are the same in both versions, so take whichever the machine has.
  SharedLibrary library{QK_UNSUPPORTED,
                        "cublas_min_m needs cuBLAS",
                        {CUDART_VERSION >= 13000 ? "libcublas.so.13" : "libcublas.so.12",
                         CUDART_VERSION >= 13000 ? "libcublas.so.12" : "libcublas.so.13"}};
  decltype(&cublasCreate_v2) create = library.find("cublasCreate_v2");
  decltype(&cublasDestroy_v2) destroy = library.find("cublasDestroy_v2");
  decltype(&cublasSetMathMode) set_math_mode = library.find("cublasSetMathMode");
  decltype(&cublasSetStream_v2) set_stream = library.find("cublasSetStream_v2");
  decltype(&cublasSetWorkspace_v2) set_workspace = library.find("cublasSetWorkspace_v2");
  decltype(&cublasGetStatusName) status_name = library.find("cublasGetStatusName");
  Gemm gemm = library.find("cublasGemmEx_64");
};

const Functions &cublas() {
  static const Functions functions;
  return functions;
}

void check_cublas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    fail(status == CUBLAS_STATUS_ALLOC_FAILED ? QK_OUT_OF_MEMORY : QK_CUDA_ERROR,
         "cuBLAS reported ", cublas().status_name(status));
  }
}

cudaDataType type_of(const Matrix &matrix) {
  if (matrix.type == DType::kFloat32) {
    return CUDA_R_32F;
  }
  return matrix.type == DType::kFloat16 ? CUDA_R_16F : CUDA_R_16BF;
}

}  // namespace

Cublas::Cublas() {
  check_cublas(cublas().create(&handle_));
  cublas().set_math_mode(handle_, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has opened the library
Cublas::~Cublas() { cublas().destroy(handle_); }

void Cublas::multiply(const Matrix &x, const Matrix &w, const Matrix &y, void *workspace,
                      cudaStream_t stream) {
  const float one = 1;
  const float zero = 0;
  const UnrelatedToCapture unrelated;  // cuBLAS may allocate when it first meets a shape
  const std::scoped_lock lock(mutex_);
  check_cublas(cublas().set_stream(handle_, stream));
  check_cublas(cublas().set_workspace(handle_, workspace, kWorkspaceBytes));
  // cuBLAS is column-major, and sees y^T = w * x^T.
  check_cublas(cublas().gemm(handle_, CUBLAS_OP_T, CUBLAS_OP_N, w.rows, x.rows, x.columns, &one,
                             w.data, type_of(w), w.row_stride, x.data, type_of(x), x.row_stride,
                             &zero, y.data, type_of(y), y.row_stride, CUBLAS_COMPUTE_32F,
                             CUBLAS_GEMM_DEFAULT));
}

}  // namespace qk::cuda
