set(sources
  checkpoint.cpp
  config.cpp
  files.cpp
  folder.cpp
  gguf.cpp
  gguf_file.cpp
  module.cpp
  pattern.cpp
  rules/auto_round.cpp
  rules/awq.cpp
  rules/bitsandbytes.cpp
  rules/compressed_tensors.cpp
  rules/evidence.cpp
  rules/float_layers.cpp
  rules/fp8.cpp
  rules/gpt_oss.cpp
  rules/gptq.cpp
  rules/gptq_words.cpp
  rules/modelopt.cpp
  rules/qweight_settings.cpp
  rules/quip.cpp
  rules/state.cpp
  safetensors.cpp
  schemes.cpp
  settings.cpp)
target_sources(qkernels_objects PRIVATE ${sources})
# Compiled one by one, they would spend most of their time on the same standard headers.
set_target_properties(qkernels_objects PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(${sources} TARGET_DIRECTORY qkernels_objects
  PROPERTIES UNITY_GROUP checkpoint)
