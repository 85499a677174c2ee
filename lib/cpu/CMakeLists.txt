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
