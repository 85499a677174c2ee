include(${PROJECT_SOURCE_DIR}/cmake/catch2.cmake)
include(api/bad_input/names.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp *.cu)
if(NOT QK_HAS_CUDA)
  list(FILTER sources EXCLUDE REGEX "^(cuda|kernels)/|\\.cu$")
endif()

add_executable(qkernels_tests ${sources})
target_link_libraries(qkernels_tests PRIVATE qkernels_objects Catch2::Catch2)
if(QK_HAS_CUDA)
  target_link_libraries(qkernels_tests PRIVATE CUDA::cudart_static)
endif()
# Test sources take far longer to optimize than to run.
target_compile_options(qkernels_tests PRIVATE $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-O1>)
add_test(NAME suite COMMAND qkernels_tests)

add_subdirectory(library)
