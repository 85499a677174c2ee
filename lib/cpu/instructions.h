// The instruction sets that have kernels, and which of them this processor can run.
#pragma once

namespace qk::cpu {

struct KernelSet;

// Each is better than those before it.
enum class Instructions { kPortable, kAvx2, kAvxVnni, kAvx512, kAvx512Vnni, kBest };

// Null if the processor lacks them.
const KernelSet *kernels_for(Instructions instructions);

}  // namespace qk::cpu
