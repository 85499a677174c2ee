# Provides Catch2::Catch2, version 3: an installed one, else conda-forge's, else built from source.

# conda-forge's later builds need a newer libstdc++ than GCC 12 has, or are shared libraries.
set(catch2_version 3.6.0)
set(catch2_prefix ${PROJECT_BINARY_DIR}/_deps/catch2-conda)

find_package(Catch2 3.4 QUIET HINTS ${catch2_prefix})

if(NOT Catch2_FOUND)
  include(${CMAKE_CURRENT_LIST_DIR}/conda_forge.cmake)
  qk_install_from_conda_forge(${catch2_prefix} catch2=${catch2_version})
  find_package(Catch2 3.4 QUIET HINTS ${catch2_prefix})
endif()

if(NOT Catch2_FOUND)
  message(STATUS "qkernels: downloading the source of Catch2 ${catch2_version}")
  include(FetchContent)
  FetchContent_Declare(Catch2
    URL https://github.com/catchorg/Catch2/archive/refs/tags/v${catch2_version}.tar.gz
    SYSTEM)
  FetchContent_MakeAvailable(Catch2)
  set_target_properties(Catch2 Catch2WithMain PROPERTIES COMPILE_WARNING_AS_ERROR OFF)
endif()
