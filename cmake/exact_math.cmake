# Takes nvcc's fast math out of the flags that this folder inherits. The kernels need exact
# arithmetic, and nvcc has no flag that undoes that one.

set(fast_math "--?use_fast_math")
string(TOUPPER "${CMAKE_BUILD_TYPE};${CMAKE_CONFIGURATION_TYPES}" configurations)
list(TRANSFORM configurations PREPEND CMAKE_CUDA_FLAGS_)
foreach(flags CMAKE_CUDA_FLAGS ${configurations})
  string(REGEX REPLACE ${fast_math} "" ${flags} "${${flags}}")
endforeach()

get_directory_property(options COMPILE_OPTIONS)
string(REGEX REPLACE ${fast_math} "" options "${options}")
set_directory_properties(PROPERTIES COMPILE_OPTIONS "${options}")
