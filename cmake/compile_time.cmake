# What shortens a build: ccache, where it is installed, and precompiled headers.

find_program(QK_CCACHE ccache)
if(QK_CCACHE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${QK_CCACHE} CACHE STRING "")
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${QK_CCACHE} CACHE STRING "")
endif()
if(CMAKE_CXX_COMPILER_LAUNCHER MATCHES ccache)
  # Without this, it keeps nothing that uses a precompiled header.
  list(PREPEND CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros)
endif()

# Most C++ files here take longer over the standard headers than over their own code. Further
# arguments are further headers.
function(qk_precompile_headers target)
  target_precompile_headers(${target} PRIVATE <algorithm> <array> <cmath> <functional> <memory>
    <mutex> <numeric> <optional> <span> <sstream> <vector> ${ARGN})
  # Clang would refuse one that ccache has restored.
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANG_AND_ID:CXX,Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endfunction()
