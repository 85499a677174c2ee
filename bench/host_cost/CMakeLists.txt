add_executable(qkernels_host_cost host_cost.cu)
target_link_libraries(qkernels_host_cost PRIVATE qkernels::qkernels)
