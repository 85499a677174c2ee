target_sources(qkernels_objects PRIVATE
  api/boundary.cpp
  api/context.cpp
  api/embedding.cpp
  api/gemm.cpp
  api/tensors.cpp
  api/weights.cpp
  core/bags.cpp
  core/build_id.cpp
  core/dtype.cpp
  core/tensor.cpp
  core/weight_format.cpp
  import/importer.cpp
  import/plain.cpp
  ops/block.cpp
  ops/context.cpp
  ops/embedding_bag.cpp
  ops/embedding_table.cpp
  ops/gemm.cpp
  ops/grouping.cpp
  ops/operands.cpp
  ops/pack.cpp
  ops/parameters.cpp
  ops/quantize.cpp
  ops/unpack.cpp
  ops/weights.cpp)

add_subdirectory(cpu)
if(QK_HAS_CUDA)
  add_subdirectory(cuda)
else()
  target_sources(qkernels_objects PRIVATE cuda/absent.cpp)
endif()
