# It links the library's objects, since forcing a tiling is no part of its interface.
add_executable(qkernels_bench_experts bench.cpp workload.cu)
target_link_libraries(qkernels_bench_experts PRIVATE qkernels_bench_support qkernels_objects)
