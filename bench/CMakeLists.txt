add_library(qkernels_bench_support STATIC baselines.cu input.cu options.cpp timing.cpp)
target_include_directories(qkernels_bench_support PUBLIC .. ../include)
target_link_libraries(qkernels_bench_support PUBLIC CUDA::cudart_static CUDA::cublas)

add_subdirectory(embedding)
add_subdirectory(experts)
add_subdirectory(gemm)
add_subdirectory(host_cost)
add_subdirectory(quip)
