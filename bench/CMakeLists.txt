# Both programs link the library's objects, since forcing a kernel is no part of its interface.
foreach(program bench sweep)
  add_executable(qkernels_${program} ${program}.cpp)
  target_link_libraries(qkernels_${program} PRIVATE qkernels_bench_support qkernels_objects)
endforeach()

add_library(qkernels_bench_support STATIC baselines.cu options.cpp timing.cpp workload.cu)
target_include_directories(qkernels_bench_support PUBLIC .. ../include)
target_link_libraries(qkernels_bench_support PUBLIC CUDA::cudart_static CUDA::cublas)

add_subdirectory(embedding)
add_subdirectory(layer)
