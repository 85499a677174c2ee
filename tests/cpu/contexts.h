// CPU contexts with a choice of kernels, which the C interface does not offer.
#pragma once

#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <utility>
#include <vector>

#include "lib/api/handles.h"
#include "lib/cpu/cpu_backend.h"
#include "tests/support/handles.h"

namespace qk::test {

using cpu::Instructions;

inline constexpr std::pair<Instructions, const char *> kInstructionSets[] = {
    {Instructions::kPortable, "portable"},
    {Instructions::kAvx2, "avx2"},
    {Instructions::kAvxVnni, "avx-vnni"},
    {Instructions::kAvx512, "avx512"},
    {Instructions::kAvx512Vnni, "avx512-vnni"}};

// Runs the test once with each that the processor has. gemm_test.cpp names the others.
inline Instructions each_instruction_set() {
  std::vector<Instructions> present;
  for (const auto &[instructions, name] : kInstructionSets) {
    if (cpu::kernels_for(instructions) != nullptr) {
      present.push_back(instructions);
    }
  }
  return GENERATE_REF(from_range(present));
}

inline OwnedContext cpu_context(int threads, Instructions instructions = Instructions::kBest,
                                bool batch_invariant = false) {
  return OwnedContext(
      new qk_context{cpu::make_backend({{.count = threads}, instructions, batch_invariant})});
}

}  // namespace qk::test
