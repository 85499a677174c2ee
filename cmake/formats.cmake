# Builds each format's kernels from its line in a list.

set(QK_INSTRUCTION_SETS Portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND QK_INSTRUCTION_SETS Avx2 Avx512)
endif()

# Compiles SOURCE once more, after some definitions, and adds that unit to the variable RESULT.
function(qk_unit result name source definitions)
  cmake_path(GET source EXTENSION extension)
  set(unit ${PROJECT_BINARY_DIR}/formats/${name}${extension})
  file(CONFIGURE OUTPUT ${unit} CONTENT "${definitions}#include \"${source}\"\n")
  set(${result} ${${result}} ${unit} PARENT_SCOPE)
endfunction()

# A line of a list, which may end with a decoder. It works on the variables of qk_add_formats().
macro(qk_format type traits)
  list(APPEND formats ${type})
  list(APPEND includes "#include \"${traits}\"")
  set(names "#define QK_FORMAT qk::${type}\n#define QK_TRAITS_HEADER \"${traits}\"\n")
  string(APPEND each_format " X(${type})")
  if(QK_HAS_CUDA AND (NOT QK_CUDA_FORMATS OR ${type} IN_LIST QK_CUDA_FORMATS))
    list(APPEND cuda_formats ${type})
    qk_unit(units ${type}_weights kernels/units/weights.cu "${names}")
    if(${ARGC} GREATER 2)
      string(APPEND names "#define QK_DECODER_HEADER \"${ARGN}\"\n")
      qk_unit(units ${type}_mma kernels/units/mma.cu "${names}")
      qk_unit(wgmma_units ${type}_wgmma kernels/units/wgmma.cu "${names}")
    endif()
  elseif(QK_HAS_CUDA)
    qk_add_sample(${type} "${names}" ${ARGN})
  endif()
endmacro()

# Makes the static library NAME, with the kernels of the formats in LIST_FILE. Its lib/formats.cpp
# lists them after those of any earlier call, whose library it then stands in front of.
function(qk_add_formats name list_file)
  foreach(variable formats cuda_formats includes library)
    get_property(${variable} GLOBAL PROPERTY qk_${variable})
  endforeach()
  include(${list_file})
  list(REMOVE_DUPLICATES includes)
  list(JOIN includes "\n" traits_headers)

  # One unit for all formats, which share decoders, and are each quicker to compile than the headers.
  foreach(simd ${QK_INSTRUCTION_SETS})
    string(TOLOWER ${simd} file)
    qk_unit(units ${name}_${file} lib/cpu/simd/format_kernels.cpp "${traits_headers}
#define QK_EACH_FORMAT(X)${each_format}
#define QK_SIMD ${simd}
#define QK_SIMD_HEADER \"lib/cpu/simd/${file}.h\"\n")
    # Allocating registers loop by loop, GCC keeps constants in them and spills the sums.
    list(GET units -1 unit)
    set_source_files_properties(${unit} PROPERTIES
      COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fira-region=one>)
  endforeach()

  add_library(${name} STATIC ${PROJECT_SOURCE_DIR}/lib/formats.cpp ${units})
  target_link_libraries(${name} PUBLIC qkernels_options ${library})
  if(QK_HAS_WGMMA AND wgmma_units)
    add_library(${name}_wgmma STATIC ${wgmma_units})
    set_target_properties(${name}_wgmma PROPERTIES CUDA_ARCHITECTURES 90a-real)
    target_link_libraries(${name}_wgmma PUBLIC qkernels_options)
    target_link_libraries(${name} PUBLIC ${name}_wgmma)
  endif()

  set(library ${name})
  foreach(variable formats cuda_formats includes library)
    set_property(GLOBAL PROPERTY qk_${variable} ${${variable}})
  endforeach()
  list(JOIN formats ", " formats)
  list(JOIN cuda_formats ", " cuda_formats)
  file(CONFIGURE OUTPUT ${name}/format_list.h CONTENT [[
@traits_headers@
#define QK_FORMATS @formats@
#define QK_CUDA_FORMATS @cuda_formats@
]])
  set_source_files_properties(${PROJECT_SOURCE_DIR}/lib/formats.cpp PROPERTIES
    INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/${name})
endfunction()
