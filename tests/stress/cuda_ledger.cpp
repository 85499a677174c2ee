// Sends the CUDA runtime's allocating calls through the ledger.

#include "tests/stress/ledger.h"
#include "tests/stress/wrap.h"

namespace qk::test {
namespace {

template <typename... Args>
cudaError_t rationed(cudaError_t (*call)(Args...), Args... args) {
  return may_allocate() ? call(args...) : cudaErrorMemoryAllocation;
}

cudaError_t counted(Resource resource, int64_t change, cudaError_t result) {
  record(resource, result == cudaSuccess ? change : 0);
  return result;
}

}  // namespace

QK_WRAP(cudaMalloc, void **memory, size_t size) {
  return counted(Resource::kDevice, 1, rationed(QK_REAL(cudaMalloc), memory, size));
}
QK_WRAP(cudaFree, void *memory) {
  return counted(Resource::kDevice, -1, QK_REAL(cudaFree)(memory));
}

QK_WRAP(cudaMallocFromPoolAsync, void **memory, size_t size, cudaMemPool_t pool,
        cudaStream_t stream) {
  return counted(Resource::kPooled, 1,
                 rationed(QK_REAL(cudaMallocFromPoolAsync), memory, size, pool, stream));
}
QK_WRAP(cudaFreeAsync, void *memory, cudaStream_t stream) {
  return counted(Resource::kPooled, -1, QK_REAL(cudaFreeAsync)(memory, stream));
}

QK_WRAP(cudaHostAlloc, void **memory, size_t size, unsigned flags) {
  return counted(Resource::kPinned, 1, rationed(QK_REAL(cudaHostAlloc), memory, size, flags));
}
QK_WRAP(cudaFreeHost, void *memory) {
  return counted(Resource::kPinned, -1, QK_REAL(cudaFreeHost)(memory));
}

QK_WRAP(cudaMemPoolCreate, cudaMemPool_t *pool, const cudaMemPoolProps *properties) {
  return counted(Resource::kPool, 1, rationed(QK_REAL(cudaMemPoolCreate), pool, properties));
}
QK_WRAP(cudaMemPoolDestroy, cudaMemPool_t pool) {
  return counted(Resource::kPool, -1, QK_REAL(cudaMemPoolDestroy)(pool));
}

QK_WRAP(cudaStreamCreateWithFlags, cudaStream_t *stream, unsigned flags) {
  return counted(Resource::kStream, 1, rationed(QK_REAL(cudaStreamCreateWithFlags), stream, flags));
}
QK_WRAP(cudaStreamDestroy, cudaStream_t stream) {
  return counted(Resource::kStream, -1, QK_REAL(cudaStreamDestroy)(stream));
}

// These allocate inside the driver. A user object that leaks shows as the host block that it owns.
QK_WRAP(cudaUserObjectCreate, cudaUserObject_t *object, void *data, cudaHostFn_t destroy,
        unsigned references, unsigned flags) {
  return rationed(QK_REAL(cudaUserObjectCreate), object, data, destroy, references, flags);
}
QK_WRAP(cudaGraphRetainUserObject, cudaGraph_t graph, cudaUserObject_t object, unsigned references,
        unsigned flags) {
  return rationed(QK_REAL(cudaGraphRetainUserObject), graph, object, references, flags);
}
QK_WRAP(cudaLaunchKernelExC, const cudaLaunchConfig_t *config, const void *kernel, void **args) {
  return rationed(QK_REAL(cudaLaunchKernelExC), config, kernel, args);
}

}  // namespace qk::test
