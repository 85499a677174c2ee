# Sets QK_RAPIDJSON_DIR to RapidJSON's headers: the caller's, else conda-forge's, else downloaded.
# An installed copy is not sought, since most are the release of 2016, which lacks many fixes.

set(QK_RAPIDJSON_DIR "" CACHE PATH "The include folder of RapidJSON, for a build with no network")
set(rapidjson_prefix ${PROJECT_BINARY_DIR}/_deps/rapidjson-conda)

if(NOT QK_RAPIDJSON_DIR AND NOT EXISTS ${rapidjson_prefix}/include/rapidjson)
  include(${CMAKE_CURRENT_LIST_DIR}/conda_forge.cmake)
  qk_install_from_conda_forge(${rapidjson_prefix} rapidjson=1.1.0.post20250205)
endif()

if(QK_RAPIDJSON_DIR)
  message(STATUS "qkernels: using RapidJSON from ${QK_RAPIDJSON_DIR}")
elseif(EXISTS ${rapidjson_prefix}/include/rapidjson)
  set(QK_RAPIDJSON_DIR ${rapidjson_prefix}/include)
else()
  message(STATUS "qkernels: downloading the source of RapidJSON")
  include(FetchContent)
  FetchContent_Declare(RapidJSON
    URL https://github.com/Tencent/rapidjson/archive/24b5e7a8b27f42fa16b96fc70aade9106cf7102f.tar.gz
    SOURCE_SUBDIR include)  # which has no CMakeLists.txt, so that nothing is built
  FetchContent_MakeAvailable(RapidJSON)
  set(QK_RAPIDJSON_DIR ${rapidjson_SOURCE_DIR}/include)
endif()

# Its licence asks that its notice go with every copy. conda keeps that with its downloads.
file(GLOB_RECURSE conda_notices ${rapidjson_prefix}-downloads/license.txt)
file(GLOB notices ${QK_RAPIDJSON_DIR}/../license.txt)
list(APPEND notices ${conda_notices})
if(notices)
  list(GET notices 0 notice)
  set_property(GLOBAL PROPERTY QK_RAPIDJSON_NOTICE ${notice})
else()
  message(WARNING "qkernels: there is no license.txt beside ${QK_RAPIDJSON_DIR}, so RapidJSON's "
    "notice will not be installed. Add it yourself if you distribute the library.")
endif()

function(qk_install_rapidjson_notice destination)
  get_property(notice GLOBAL PROPERTY QK_RAPIDJSON_NOTICE)
  if(notice)
    install(FILES ${notice} DESTINATION ${destination} RENAME LICENSE.RapidJSON)
  endif()
endfunction()
