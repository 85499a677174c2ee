#include "lib/cuda/runtime/pointer_check.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "lib/core/error.h"
#include "lib/cuda/runtime/driver.h"
#include "lib/cuda/runtime/runtime.h"

namespace qk::cuda {
namespace {

// The usual case, which the driver can tell without a current device.
bool is_memory_of(int device, const void *memory) {
  std::array questions = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  unsigned type = 0;
  int ordinal = -1;
  std::array<void *, questions.size()> answers = {&type, &ordinal};
  return driver().get_pointer_attributes(questions.size(), questions.data(), answers.data(),
                                         reinterpret_cast<CUdeviceptr>(memory)) == CUDA_SUCCESS &&
         type == CU_MEMORYTYPE_DEVICE && ordinal == device;
}

// A system call reports an address that a load would crash on.
bool host_cannot_read(const void *memory) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    return false;
  }
  const bool faults = write(ends[1], memory, 1) < 0 && errno == EFAULT;
  close(ends[0]);
  close(ends[1]);
  return faults;
}

// What a graph allocates has an address from the start, but CUDA disowns it until the graph runs.
bool may_belong_to_graph(const void *memory, cudaStream_t stream) {
  return is_capturing(stream) && host_cannot_read(memory);
}

}  // namespace

void require_addressable(int device, const void *memory, const char *name, cudaStream_t stream) {
  if (is_memory_of(device, memory)) {
    return;
  }
  const DeviceScope scope(device);
  const cudaPointerAttributes where = attributes_of(memory);
  require(where.type != cudaMemoryTypeDevice || where.device == device, name,
          " is in the memory of CUDA device ", where.device, ", but this context is on device ",
          device);
  require((where.type != cudaMemoryTypeUnregistered && where.devicePointer == memory) ||
              may_belong_to_graph(memory, stream),
          name, " is in host memory, at ", memory,
          ", but a CUDA context needs device, managed or pinned memory");
}

}  // namespace qk::cuda
