cmake_minimum_required(VERSION 3.25)

file(READ include/qkernels.h header)
string(REGEX MATCH "MAJOR ([0-9]+).*_MINOR ([0-9]+).*_PATCH ([0-9]+)" _ "${header}")
project(qkernels VERSION ${CMAKE_MATCH_1}.${CMAKE_MATCH_2}.${CMAKE_MATCH_3} LANGUAGES C CXX)

set(QK_CUDA AUTO CACHE STRING "Build the CUDA backend: ON, OFF, or AUTO if there is a toolkit")
set(QK_CUDA_ARCHITECTURES "" CACHE STRING
    "GPU architectures, such as 90a-real; native: this machine's cards; empty: every card")
set(QK_CUDA_FORMATS "" CACHE STRING
    "The formats of lib/format_list.cmake that get GPU kernels, such as Int4; empty: all")
set(QK_SANITIZER "" CACHE STRING
    "For tests: address, with undefined behaviour and the fuzzers, or thread")
option(QK_BUILD_TESTS "Build the test suite" OFF)
option(QK_BUILD_BENCH "Build the GPU benchmark" OFF)
option(QK_INSTALL "Install the library, its header and its packages" ${PROJECT_IS_TOP_LEVEL})
option(QK_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${QK_WERROR})

include(cmake/compile_time.cmake)
include(cmake/cuda.cmake)
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  # The build type is the enclosing project's to choose, but its default would not optimize.
  string(APPEND CMAKE_CXX_FLAGS " ${CMAKE_CXX_FLAGS_RELEASE}")
  string(APPEND CMAKE_CUDA_FLAGS " ${CMAKE_CUDA_FLAGS_RELEASE}")
endif()
include(cmake/exact_math.cmake)
include(cmake/formats.cmake)
include(cmake/samples.cmake)
if(QK_SANITIZER)
  include(cmake/sanitizers.cmake)
endif()
find_package(Threads REQUIRED)

# How all of the library is compiled. Without contraction, code that both backends share rounds in
# the same way on both: kernels write fmaf where they mean it. An enclosing project's -ffast-math
# would give wrong products, and let NaNs pass for finite. In the other order, clang 14 warns.
add_library(qkernels_options INTERFACE)
target_include_directories(qkernels_options INTERFACE include .)
target_link_libraries(qkernels_options INTERFACE Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(qkernels_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-ffp-contract=off;-fno-fast-math>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-fmad=false;-Xfatbin=-compress-all;-Xcompiler=-Wall,-Wextra>")
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  # It sees overflows in std::vector's push_back where the lists of kernels are made.
  target_compile_options(qkernels_options INTERFACE
    $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wno-stringop-overflow>)
endif()
if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  # The kernels take a fifth less room. Older drivers than CUDA 12.4's could not unpack them.
  target_compile_options(qkernels_options INTERFACE
    $<$<COMPILE_LANGUAGE:CUDA>:-Xfatbin=-compress-mode=size>)
endif()
if(QK_HAS_CUDA)
  target_compile_definitions(qkernels_options INTERFACE
    QK_HAS_CUDA $<$<BOOL:${QK_HAS_WGMMA}>:QK_HAS_WGMMA>)
  target_link_libraries(qkernels_options INTERFACE CUDA::cudart_static)
endif()

# Everything in the library. Tests and the benchmark link these objects, to reach what the shared
# library hides.
add_library(qkernels_objects OBJECT)
target_link_libraries(qkernels_objects PUBLIC qkernels_options)
qk_precompile_headers(qkernels_objects)
include(cmake/build_id.cmake)
add_subdirectory(lib)

add_library(qkernels SHARED)
add_library(qkernels::qkernels ALIAS qkernels)
target_include_directories(qkernels PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(qkernels PRIVATE qkernels_objects)
# It is never unloaded, since CUDA calls back into it when a graph is destroyed.
target_link_options(qkernels PRIVATE LINKER:-z,nodelete
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/lib/qkernels.map LINKER:--as-needed)
set_target_properties(qkernels PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LINK_DEPENDS ${PROJECT_SOURCE_DIR}/lib/qkernels.map)

if(SKBUILD)
  # A wheel cannot hold symbolic links, so it gets one file, under the name that Python loads.
  install(PROGRAMS $<TARGET_FILE:qkernels>
    DESTINATION qkernels RENAME $<TARGET_SONAME_FILE_NAME:qkernels>)
  qk_install_rapidjson_notice(${SKBUILD_METADATA_DIR}/licenses)
elseif(QK_INSTALL)
  include(cmake/install.cmake)
endif()

if(QK_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(QK_BUILD_BENCH AND QK_HAS_CUDA)
  add_subdirectory(bench)
endif()
if(QK_BUILD_BENCH)
  add_subdirectory(bench/loading)
endif()
