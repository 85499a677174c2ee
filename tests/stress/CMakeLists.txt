# Programs apart from the suite, since one replaces the allocators and the other ends its processes.

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/..) # beside the suite

add_executable(qkernels_stress_tests
  allocation_test.cpp calls.cpp ledger.cpp lifetime_test.cpp load_test.cpp)
target_link_libraries(qkernels_stress_tests PRIVATE qkernels_objects qkernels_test_support)
set(wrapped posix_memalign free)
if(QK_HAS_CUDA)
  target_sources(qkernels_stress_tests PRIVATE cuda_ledger.cpp discovery_test.cpp)
  list(APPEND wrapped
    cudaMalloc cudaFree cudaMallocFromPoolAsync cudaFreeAsync cudaHostAlloc cudaFreeHost
    cudaMemPoolCreate cudaMemPoolDestroy cudaStreamCreateWithFlags cudaStreamDestroy
    cudaUserObjectCreate cudaGraphRetainUserObject cudaLaunchKernelExC
    cudaDriverGetVersion cudaGetDeviceCount cudaGetDeviceProperties cudaGetDeviceProperties_v2
    cudaFuncGetAttributes)
endif()
list(TRANSFORM wrapped PREPEND LINKER:--wrap=)
target_link_options(qkernels_stress_tests PRIVATE ${wrapped})
add_test(NAME stress_suite COMMAND qkernels_stress_tests)

# It links the shared library, as the order of destructors at exit depends on that.
add_executable(qkernels_exit_tests exit_test.cpp)
target_include_directories(qkernels_exit_tests PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(qkernels_exit_tests PRIVATE qkernels Catch2::Catch2WithMain Threads::Threads)
target_compile_options(qkernels_exit_tests PRIVATE -Wall -Wextra -Wshadow -O1)
set_target_properties(qkernels_exit_tests PROPERTIES BUILD_RPATH_USE_ORIGIN ON)
if(QK_HAS_CUDA)
  target_compile_definitions(qkernels_exit_tests PRIVATE QK_HAS_CUDA)
  target_link_libraries(qkernels_exit_tests PRIVATE CUDA::cudart_static)
endif()
add_test(NAME exit_suite COMMAND qkernels_exit_tests)
