# Sets QK_HAS_CUDA, and enables the language if it is true.

set(QK_HAS_CUDA OFF)
if(QK_CUDA)
  include(CheckLanguage)
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    # The toolkit's installers do not put it on the PATH.
    find_program(QK_NVCC nvcc PATHS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES bin)
    if(QK_NVCC)
      set(ENV{CUDACXX} ${QK_NVCC})
    endif()
  endif()
  check_language(CUDA)
endif()

if(QK_CUDA AND CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_ARCHITECTURES 80)  # only for CMake's own probe of the compiler
  enable_language(CUDA)
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.4)
    message(FATAL_ERROR "qkernels needs CUDA 12.4 or later, but ${CMAKE_CUDA_COMPILER} is "
      "${CMAKE_CUDA_COMPILER_VERSION}. Name a newer one in CUDACXX, or pass -DQK_CUDA=OFF.")
  endif()
  find_package(CUDAToolkit REQUIRED)
  set(QK_HAS_CUDA ON)
  set(CMAKE_CUDA_ARCHITECTURES ${QK_CUDA_ARCHITECTURES})
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # CMake knows this only from 3.25.2 on
  set(CMAKE_CUDA_EXTENSIONS OFF)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  message(STATUS "qkernels: CUDA ${CMAKE_CUDA_COMPILER_VERSION} for ${QK_CUDA_ARCHITECTURES}")
elseif(NOT QK_CUDA)
  message(NOTICE "qkernels: QK_CUDA is off, so this is a CPU-only library")
elseif(QK_CUDA STREQUAL "AUTO")
  message(NOTICE "qkernels: no CUDA toolkit was found, so this is a CPU-only library")
else()
  message(FATAL_ERROR "QK_CUDA is on, but no CUDA compiler was found. Name one in CUDACXX.")
endif()
