# Installs the library, the header, a CMake package and a pkg-config file. Both packages find the
# rest from their own place, so the installed tree may be moved.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/qkernels)

install(TARGETS qkernels EXPORT qkernels INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/qkernels.h TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/qkernels)
qk_install_rapidjson_notice(${CMAKE_INSTALL_DATADIR}/doc/qkernels)

# The library asks nothing of its callers, so the exported target is the whole package.
install(EXPORT qkernels NAMESPACE qkernels:: FILE qkernelsConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(qkernelsConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/qkernelsConfigVersion.cmake DESTINATION ${package_dir})

set(pc_dir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${pc_dir}
  OUTPUT_VARIABLE includedir_from_pc_dir)
configure_file(qkernels.pc.in qkernels.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/qkernels.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
