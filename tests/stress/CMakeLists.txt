# These join the suite, since a program of their own would hold every kernel once more.
target_sources(qkernels_tests PRIVATE
  allocation_test.cpp calls.cpp ledger.cpp lifetime_test.cpp load_test.cpp)
set(wrapped posix_memalign free)
if(QK_HAS_CUDA)
  target_sources(qkernels_tests PRIVATE cuda_ledger.cpp discovery_test.cpp)
  list(APPEND wrapped
    cudaMalloc cudaFree cudaMallocFromPoolAsync cudaFreeAsync cudaHostAlloc cudaFreeHost
    cudaMemPoolCreate cudaMemPoolDestroy cudaStreamCreateWithFlags cudaStreamDestroy
    cudaUserObjectCreate cudaGraphRetainUserObject cudaLaunchKernelExC
    cudaDriverGetVersion cudaGetDeviceCount cudaGetDeviceProperties cudaGetDeviceProperties_v2
    cudaFuncGetAttributes)
endif()
list(TRANSFORM wrapped PREPEND LINKER:--wrap=)
target_link_options(qkernels_tests PRIVATE ${wrapped})
if(QK_SANITIZER STREQUAL thread)
  # Its operator new cannot be replaced, and takes the place of the ledger's.
  target_link_options(qkernels_tests PRIVATE LINKER:--allow-multiple-definition)
endif()

# It links the shared library, as the order of destructors at exit depends on that.
add_executable(qkernels_exit_tests exit_test.cpp)
target_include_directories(qkernels_exit_tests PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(qkernels_exit_tests PRIVATE qkernels Catch2::Catch2WithMain Threads::Threads)
target_compile_options(qkernels_exit_tests PRIVATE -Wall -Wextra -Wshadow -O1)
set_target_properties(qkernels_exit_tests PROPERTIES BUILD_RPATH_USE_ORIGIN ON
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/..) # beside the suite
if(QK_HAS_CUDA)
  target_compile_definitions(qkernels_exit_tests PRIVATE QK_HAS_CUDA)
  target_link_libraries(qkernels_exit_tests PRIVATE CUDA::cudart_static)
endif()
add_test(NAME exit_suite COMMAND qkernels_exit_tests)
