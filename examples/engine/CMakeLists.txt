cmake_minimum_required(VERSION 3.25)
project(engine LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
find_package(qkernels 1.1 REQUIRED)

# With a CUDA compiler, the same source also runs on a GPU.
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_ARCHITECTURES all-major CACHE STRING "The GPUs to build for")
  enable_language(CUDA)
  set_source_files_properties(engine.cpp PROPERTIES LANGUAGE CUDA COMPILE_OPTIONS --extended-lambda)
endif()

add_executable(engine engine.cpp)
set_target_properties(engine PROPERTIES CXX_STANDARD 20 CUDA_STANDARD 20)
target_link_libraries(engine PRIVATE qkernels::qkernels)

# Without CUDA, the engine's loops and the library's share OpenMP's threads, if there is OpenMP.
find_package(OpenMP COMPONENTS CXX)
if(OpenMP_FOUND AND NOT CMAKE_CUDA_COMPILER)
  target_link_libraries(engine PRIVATE OpenMP::OpenMP_CXX)
endif()
