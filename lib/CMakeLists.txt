target_sources(qkernels_objects PRIVATE
  api/boundary.cpp
  api/checkpoint.cpp
  api/context.cpp
  api/embedding.cpp
  api/experts.cpp
  api/gemm.cpp
  api/hadamard.cpp
  api/handles.cpp
  api/tensors.cpp
  api/weights.cpp
  core/dtype.cpp
  core/embedding/bags.cpp
  core/formats/code_type.cpp
  core/formats/codebook.cpp
  core/formats/format.cpp
  core/formats/integer.cpp
  core/hadamard.cpp
  core/tensor.cpp
  import/allspark.cpp
  import/awq.cpp
  import/bitsandbytes.cpp
  import/bytes.cpp
  import/codes.cpp
  import/compressed_tensors.cpp
  import/fp4.cpp
  import/ggml_types.cpp
  import/gguf.cpp
  import/gptq.cpp
  import/groups.cpp
  import/importer.cpp
  import/plain.cpp
  import/planes.cpp
  import/quip.cpp
  import/quip_layer.cpp
  import/tinygemm.cpp
  import/vecquant.cpp
  ops/activation.cpp
  ops/context.cpp
  ops/embedding/bags.cpp
  ops/embedding/table.cpp
  ops/experts/block.cpp
  ops/experts/experts.cpp
  ops/experts/moe.cpp
  ops/experts/packing.cpp
  ops/gemm.cpp
  ops/hadamard.cpp
  ops/operands.cpp
  ops/quip/layer.cpp
  ops/quip/quantize.cpp
  ops/weights/block.cpp
  ops/weights/claim.cpp
  ops/weights/description.cpp
  ops/weights/gather.cpp
  ops/weights/grouping.cpp
  ops/weights/packing.cpp
  ops/weights/planes.cpp
  ops/weights/quantize.cpp
  ops/weights/scale_range.cpp
  ops/weights/unpack.cpp
  ops/weights/weights.cpp
  text/json.cpp
  text/messages.cpp)

include(${PROJECT_SOURCE_DIR}/cmake/rapidjson.cmake)
target_include_directories(qkernels_objects SYSTEM PRIVATE ${QK_RAPIDJSON_DIR})

add_subdirectory(checkpoint)
add_subdirectory(cpu)
if(QK_HAS_CUDA)
  add_subdirectory(cuda)
else()
  target_sources(qkernels_objects PRIVATE cuda/absent.cpp)
endif()

qk_add_formats(qkernels_formats format_list.cmake)
target_link_libraries(qkernels_objects PUBLIC qkernels_formats)
