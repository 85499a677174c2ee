# Sets QK_HAS_CUDA, and enables the language if it is true. Sets QK_HAS_WGMMA if sm_90a is among the
# architectures.

# Gives CMAKE_CUDA_ARCHITECTURES its value.
function(qk_choose_architectures)
  set(chosen ${QK_CUDA_ARCHITECTURES})
  if(chosen STREQUAL native)
    set(chosen ${CMAKE_CUDA_ARCHITECTURES_NATIVE})
    if(NOT chosen MATCHES "^[0-9]")
      message(FATAL_ERROR "QK_CUDA_ARCHITECTURES is native, but no usable GPU was found (${chosen}). "
        "Name an architecture, or pass -DQK_CUDA=OFF.")
    endif()
    list(TRANSFORM chosen REPLACE "^90-real$" 90a-real)
  elseif(NOT chosen)
    # Code for sm_80 also serves Ada. Cards that are newer than the toolkit compile the PTX.
    set(chosen 80-real 90a-real 90-virtual)
    if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
      list(APPEND chosen 100-real 120-real)
    endif()
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${chosen} PARENT_SCOPE)
endfunction()

set(QK_HAS_CUDA OFF)
set(QK_HAS_WGMMA OFF)
if(QK_CUDA)
  include(CheckLanguage)
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    # The toolkit's installers do not put it on the PATH.
    find_program(QK_NVCC nvcc PATHS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES bin)
    if(QK_NVCC)
      set(ENV{CUDACXX} ${QK_NVCC})
    endif()
  endif()
  if(QK_CUDA STREQUAL "AUTO" OR NOT DEFINED ENV{CUDACXX})
    check_language(CUDA)
  else()
    set(required_compiler ON)  # that check gives up after two minutes, as it can on a busy machine
  endif()
endif()

if(QK_CUDA AND (CMAKE_CUDA_COMPILER OR required_compiler))
  set(CMAKE_CUDA_ARCHITECTURES 80)  # only for CMake's own probe of the compiler
  enable_language(CUDA)
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.4)
    message(FATAL_ERROR "qkernels needs CUDA 12.4 or later, but ${CMAKE_CUDA_COMPILER} is "
      "${CMAKE_CUDA_COMPILER_VERSION}. Name a newer one in CUDACXX, or pass -DQK_CUDA=OFF.")
  endif()
  find_package(CUDAToolkit REQUIRED)
  set(QK_HAS_CUDA ON)
  qk_choose_architectures()
  if(CMAKE_CUDA_ARCHITECTURES MATCHES "90a(-real)?(;|$)")
    set(QK_HAS_WGMMA ON)
  endif()
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # CMake knows this only from 3.25.2 on
  set(CMAKE_CUDA_EXTENSIONS OFF)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  message(STATUS "qkernels: CUDA ${CMAKE_CUDA_COMPILER_VERSION} for ${CMAKE_CUDA_ARCHITECTURES}")
elseif(NOT QK_CUDA)
  message(NOTICE "qkernels: QK_CUDA is off, so this is a CPU-only library")
elseif(QK_CUDA STREQUAL "AUTO")
  message(NOTICE "qkernels: no CUDA toolkit was found, so this is a CPU-only library")
else()
  message(FATAL_ERROR "QK_CUDA is on, but no CUDA compiler was found. Name one in CUDACXX.")
endif()
