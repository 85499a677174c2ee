target_sources(qkernels_objects PRIVATE
  core/dtype.cpp
  core/weight_format.cpp)

add_subdirectory(cpu)
