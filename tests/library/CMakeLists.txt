# Checks of what ships: the header and the shared library, as a caller meets them.

set(strict -Wall -Wextra -Wpedantic -Wconversion -Wshadow -Wundef -Wpadded -Werror -fsyntax-only)
set(header ${PROJECT_SOURCE_DIR}/include/qkernels.h)
add_test(NAME header_as_c99
  COMMAND ${CMAKE_C_COMPILER} -std=c99 -Wstrict-prototypes ${strict} -x c ${header})
foreach(year 11 20)
  add_test(NAME header_as_cxx${year}
    COMMAND ${CMAKE_CXX_COMPILER} -std=c++${year} -Wold-style-cast ${strict} -x c++ ${header})
endforeach()

add_executable(c_caller c_caller.c)
target_link_libraries(c_caller PRIVATE qkernels)
target_compile_options(c_caller PRIVATE -Wall -Wextra -Wpedantic)
set_target_properties(c_caller PROPERTIES
  C_STANDARD 99 C_EXTENSIONS OFF BUILD_RPATH_USE_ORIGIN ON)
add_test(NAME c_caller COMMAND c_caller)

add_library(abi OBJECT abi.c)
target_link_libraries(abi PRIVATE qkernels)

add_test(NAME linkage
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/check_linkage.sh $<TARGET_FILE:qkernels> ${header})
