# libFuzzer programs. They share the library's objects with the suite, which ignores the counters.

# The fuzzers choose arguments from short lists, so tracing comparisons would only slow them.
foreach(target qkernels_objects qkernels_formats)
  target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link
    -fno-sanitize-coverage=trace-cmp,indirect-calls,stack-depth)
endforeach()

add_library(fuzz_support OBJECT arena.cpp checks.cpp layouts.cpp)
target_link_libraries(fuzz_support PUBLIC qkernels_objects)

add_custom_target(fuzzers)
foreach(name block embedding experts import product quantize)
  add_executable(${name}_fuzzer ${name}_fuzzer.cpp)
  target_link_libraries(${name}_fuzzer PRIVATE fuzz_support qkernels_objects)
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name}_fuzzer)
endforeach()

# Its input is text, and not a series of choices.
add_executable(checkpoint_fuzzer checkpoint_fuzzer.cpp ../support/folder.cpp)
target_link_libraries(checkpoint_fuzzer PRIVATE qkernels_objects)
target_link_options(checkpoint_fuzzer PRIVATE -fsanitize=fuzzer)
add_dependencies(fuzzers checkpoint_fuzzer)
