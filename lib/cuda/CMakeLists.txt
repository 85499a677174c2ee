set(kernels ${PROJECT_SOURCE_DIR}/kernels)
target_sources(qkernels_objects PRIVATE
  cost_model.cpp
  cublas.cpp
  cublas_product.cpp
  cuda_backend.cpp
  dequantize.cpp
  discovery.cpp
  embedding_bag.cpp
  fault_record.cpp
  hadamard.cpp
  job.cpp
  kernel_table.cpp
  planner.cpp
  pool.cpp
  product.cpp
  records.cpp
  runtime.cpp
  tilings.cpp
  ${kernels}/conversion.cu
  ${kernels}/dequantize.cu
  ${kernels}/e8p_rounding.cu
  ${kernels}/embedding/combine.cu
  ${kernels}/embedding/lookup.cu
  ${kernels}/embedding/pool.cu
  ${kernels}/embedding/quantize.cu
  ${kernels}/finishing.cu
  ${kernels}/hadamard/transform.cu
  ${kernels}/mma/int4.cu
  ${kernels}/mma/int8.cu
  ${kernels}/staging.cu
  ${kernels}/wgmma/int4.cu
  ${kernels}/wgmma/int8.cu)

target_compile_definitions(qkernels_objects PUBLIC QK_HAS_CUDA)
target_link_libraries(qkernels_objects PUBLIC CUDA::cudart_static)
# As on the host, nothing is contracted: kernels write fmaf where they mean it.
target_compile_options(qkernels_objects PUBLIC
  "$<$<COMPILE_LANGUAGE:CUDA>:-fmad=false;-Xfatbin=-compress-all;-Xcompiler=-Wall,-Wextra>")
