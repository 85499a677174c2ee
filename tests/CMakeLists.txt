include(${PROJECT_SOURCE_DIR}/cmake/catch2.cmake)
include(api/bad_input/names.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp *.cu)
if(NOT QK_HAS_CUDA)
  list(FILTER sources EXCLUDE REGEX "^(cuda|kernels)/|\\.cu$")
endif()

list(FILTER sources EXCLUDE REGEX "^(fuzz|stress)/")
set(support ${sources})
list(FILTER support INCLUDE REGEX "^support/")
list(FILTER support EXCLUDE REGEX "_test\\.cpp$")
list(REMOVE_ITEM sources ${support})

add_library(qkernels_test_support OBJECT ${support})
target_link_libraries(qkernels_test_support PUBLIC qkernels_objects Catch2::Catch2)
# Test sources take far longer to optimize than to run.
target_compile_options(qkernels_test_support PUBLIC
  $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-O1>)

qk_add_formats(qkernels_test_formats formats/format_list.cmake)
add_executable(qkernels_tests ${sources})
target_link_libraries(qkernels_tests
  PRIVATE qkernels_objects qkernels_test_support qkernels_test_formats)
add_test(NAME suite COMMAND qkernels_tests)

# Built in, since the program may run on another machine.
set(sweeps_file ${PROJECT_SOURCE_DIR}/bench/results/h100-sweeps.csv)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sweeps_file})
file(READ ${sweeps_file} sweeps)
file(CONFIGURE OUTPUT sweeps/recorded_sweeps.inc CONTENT "R\"(@sweeps@)\"\n" @ONLY)
set_source_files_properties(cuda/planner_test.cpp PROPERTIES
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/sweeps)

foreach(target qkernels_test_support qkernels_tests)
  qk_precompile_headers(${target} <random> <catch2/catch_test_macros.hpp>
    <catch2/matchers/catch_matchers.hpp>)
endforeach()

add_subdirectory(library)
add_subdirectory(stress)

if(QK_SANITIZER)
  # Compiling is most of what a run under a sanitizer costs.
  target_compile_options(qkernels_tests PRIVATE -O0)
endif()
if(QK_SANITIZER STREQUAL address)
  add_subdirectory(fuzz)
endif()
