set(kernels ${PROJECT_SOURCE_DIR}/kernels)
target_sources(qkernels_objects PRIVATE
  cuda_backend.cpp
  embedding/bags.cpp
  gemm/cost_model.cpp
  gemm/cublas.cpp
  gemm/cublas_product.cpp
  gemm/planner.cpp
  gemm/product.cpp
  gemm/tilings.cpp
  gemm/transposed_plan.cpp
  gemm/transposed_product.cpp
  hadamard.cpp
  job.cpp
  kernel_table.cpp
  runtime/capture.cpp
  runtime/discovery.cpp
  runtime/driver.cpp
  runtime/fault_record.cpp
  runtime/graph_buffers.cpp
  runtime/lasting_pool.cpp
  runtime/pointer_check.cpp
  runtime/pool.cpp
  runtime/runtime.cpp
  weights/dequantize.cpp
  weights/records.cpp
  ${kernels}/embedding/combine.cu
  ${kernels}/embedding/lookup.cu
  ${kernels}/embedding/pool.cu
  ${kernels}/embedding/quantize.cu
  ${kernels}/gemm/finishing.cu
  ${kernels}/gemm/staging.cu
  ${kernels}/gemm/transposed/float32.cu
  ${kernels}/gemm/transposed/panels.cu
  ${kernels}/hadamard/transform.cu
  ${kernels}/weights/conversion.cu
  ${kernels}/weights/dequantize.cu
  ${kernels}/weights/e8p_rounding.cu)

foreach(family wgmma mma transposed)
  foreach(codec ${QK_CUDA_CODECS})
    file(CONFIGURE OUTPUT ${family}_${codec}.cu CONTENT [[
#define QK_FAMILY @family@
#define QK_FAMILY_HEADER "kernels/gemm/@family@/kernel.cuh"
#define QK_CODEC k@codec@
#include "kernels/gemm/instances.cu"
]])
    target_sources(qkernels_objects PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${family}_${codec}.cu)
  endforeach()
endforeach()
list(TRANSFORM QK_CUDA_CODECS PREPEND Codec::k OUTPUT_VARIABLE codecs)
list(JOIN codecs , codecs)
set_source_files_properties(kernel_table.cpp TARGET_DIRECTORY qkernels_objects
  PROPERTIES COMPILE_DEFINITIONS QK_BUILT_CODECS=${codecs})

target_compile_definitions(qkernels_objects PUBLIC QK_HAS_CUDA)
target_link_libraries(qkernels_objects PUBLIC CUDA::cudart_static)
# As on the host, nothing is contracted: kernels write fmaf where they mean it.
target_compile_options(qkernels_objects PUBLIC
  "$<$<COMPILE_LANGUAGE:CUDA>:-fmad=false;-Xfatbin=-compress-all;-Xcompiler=-Wall,-Wextra>")
