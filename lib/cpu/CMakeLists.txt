target_sources(qkernels_objects PRIVATE
  cpu_backend.cpp
  cpu_job.cpp
  embedding/bags.cpp
  experts/mixtures.cpp
  fusion.cpp
  gemm.cpp
  hadamard.cpp
  packing.cpp
  processor.cpp
  simd/avx2.cpp
  simd/avx512.cpp
  simd/portable.cpp
  strips.cpp
  thread_pool.cpp
  unpacking.cpp
  word_packer.cpp)
