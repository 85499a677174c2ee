# Instruments every target as QK_SANITIZER says.

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang OR NOT QK_CUDA STREQUAL OFF)
  message(FATAL_ERROR "QK_SANITIZER needs Clang, and QK_CUDA=OFF")
endif()

if(QK_SANITIZER STREQUAL address)
  # vptr is left out, since the address sanitizer already sees an object that was freed.
  set(sanitizers -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
  add_compile_options(-fsanitize-ignorelist=${CMAKE_CURRENT_LIST_DIR}/sanitizer_ignorelist.txt)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
elseif(QK_SANITIZER STREQUAL thread)
  set(sanitizers -fsanitize=thread)
else()
  message(FATAL_ERROR "QK_SANITIZER is '${QK_SANITIZER}', but must be address or thread")
endif()
add_compile_options(${sanitizers} -O1 -gline-tables-only -fno-omit-frame-pointer)
add_link_options(${sanitizers})
