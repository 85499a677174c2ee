# For each format that QK_CUDA_FORMATS leaves out, the target TYPE_sample compiles its decoder in a few
# kernels of every family, and qkernels_samples compiles them all. Nothing links them: they show cheaply
# that the format would build. Only a build for sm_90a alone samples the wgmma kernels.

add_custom_target(qkernels_samples)

# A further argument is the file of the decoder.
function(qk_add_sample type definitions)
  string(APPEND definitions "#define QK_SAMPLE\n")
  if(ARGN)
    string(APPEND definitions "#define QK_DECODER_HEADER \"${ARGN}\"\n#include \"kernels/units/mma.cu\"\n")
    if(CMAKE_CUDA_ARCHITECTURES STREQUAL 90a-real)
      string(APPEND definitions "#include \"kernels/units/wgmma.cu\"\n")
    endif()
  endif()
  qk_unit(sample_unit ${type}_sample kernels/units/weights.cu "${definitions}")
  add_library(${type}_sample OBJECT EXCLUDE_FROM_ALL ${sample_unit})
  target_link_libraries(${type}_sample PRIVATE qkernels_options)
  add_dependencies(qkernels_samples ${type}_sample)
endfunction()
