add_library(qkernels_bench_workload OBJECT workload.cu)
target_link_libraries(qkernels_bench_workload PUBLIC qkernels_bench_support)

# These programs link the library's objects, since forcing a kernel is no part of its interface.
foreach(program bench sweep)
  add_executable(qkernels_${program} ${program}.cpp)
  target_link_libraries(qkernels_${program} PRIVATE qkernels_bench_workload qkernels_objects)
endforeach()

add_executable(qkernels_fit fit.cpp)
target_link_libraries(qkernels_fit PRIVATE qkernels_objects)

add_executable(qkernels_bench_decoder decoder_layer.cu)
target_link_libraries(qkernels_bench_decoder PRIVATE qkernels_bench_workload qkernels_objects)
