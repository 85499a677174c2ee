# Defines build_id(), which a packed block carries so that another build refuses it. It gets a
# source file of its own, which is all that an edit elsewhere makes the build compile again.

get_filename_component(root ${CMAKE_CURRENT_LIST_DIR} DIRECTORY)
set(patterns lib/*.h lib/*.cpp kernels/*.h kernels/*.cuh kernels/*.cu)
list(TRANSFORM patterns PREPEND ${root}/)

if(NOT CMAKE_SCRIPT_MODE_FILE)
  file(GLOB_RECURSE hashed CONFIGURE_DEPENDS ${patterns})
  add_custom_command(OUTPUT build_id.cpp DEPENDS ${hashed} ${CMAKE_CURRENT_LIST_FILE} VERBATIM
    COMMAND ${CMAKE_COMMAND} -DCOMPILER=${CMAKE_CXX_COMPILER_ID}-${CMAKE_CXX_COMPILER_VERSION}
      -P ${CMAKE_CURRENT_LIST_FILE})
  # A target with a generated source compiles nothing until all that it links has been built.
  add_library(qkernels_build_id STATIC ${CMAKE_CURRENT_BINARY_DIR}/build_id.cpp)
  target_link_libraries(qkernels_build_id PRIVATE qkernels_options)
  target_link_libraries(qkernels_objects PUBLIC qkernels_build_id)
  return()
endif()

file(GLOB_RECURSE hashed ${patterns})
set(hash ${COMPILER})
foreach(source ${hashed})
  file(SHA1 ${source} source_hash)
  string(SHA1 hash ${hash}${source_hash})
endforeach()
string(REGEX REPLACE "(..)" "0x\\1," bytes ${hash})
file(WRITE build_id.cpp "#include \"lib/core/build_id.h\"

const std::array<uint8_t, 20> &qk::build_id() {
  static constexpr std::array<uint8_t, 20> kId = {${bytes}};
  return kId;
}
")
