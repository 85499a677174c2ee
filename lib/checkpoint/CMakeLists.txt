set(sources
  checkpoint.cpp
  config.cpp
  files.cpp
  folder.cpp
  json.cpp
  messages.cpp
  module.cpp
  pattern.cpp
  rules/auto_round.cpp
  rules/awq.cpp
  rules/compressed_tensors.cpp
  rules/evidence.cpp
  rules/gptq.cpp
  rules/qweight_settings.cpp
  rules/quip.cpp
  rules/state.cpp
  safetensors.cpp
  schemes.cpp
  settings.cpp)
target_sources(qkernels_objects PRIVATE ${sources})
# They wait for the disk, and take far longer to optimize than to run.
set_source_files_properties(${sources} TARGET_DIRECTORY qkernels_objects
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)

include(${PROJECT_SOURCE_DIR}/cmake/rapidjson.cmake)
target_include_directories(qkernels_objects SYSTEM PRIVATE ${QK_RAPIDJSON_DIR})
