target_sources(qkernels_objects PRIVATE
  cpu_backend.cpp
  cpu_job.cpp
  gemm.cpp
  packing.cpp
  panels.cpp
  processor.cpp
  simd/avx2.cpp
  simd/portable.cpp
  thread_pool.cpp)

# GCC fuses pairs of iterations of the quantizer's search, and then cannot vectorize it.
set_source_files_properties(simd/avx2.cpp simd/portable.cpp TARGET_DIRECTORY qkernels_objects
  PROPERTIES COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fno-loop-unroll-and-jam>)
