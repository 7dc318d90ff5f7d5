# The shared library, and what `cmake --install` and `cpack` ship: the command, the library, its headers and the files
# for find_package(dspark).
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# The linker takes from the layers whatever these, which define what include/dspark declares, need.
add_library(dspark_library SHARED
  runtime/drafter/drafter.cc runtime/drafter/load.cc runtime/engine/page_hash.cc runtime/service/remote_drafter.cc)
target_include_directories(dspark_library SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
add_library(dspark::dspark ALIAS dspark_library)
target_compile_features(dspark_library PUBLIC cxx_std_20)
target_include_directories(dspark_library INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(dspark_library PRIVATE dspark_runtime)
target_link_options(dspark_library PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)
set_target_properties(dspark_library PROPERTIES
  OUTPUT_NAME dspark
  EXPORT_NAME dspark
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/exports.map)
# What is installed finds MPI, UCX and CUDA where the build did.
set_target_properties(dspark dspark_library PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/dspark)
write_basic_package_version_file(dspark-config-version.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS dspark)
install(TARGETS dspark_library EXPORT dspark)
install(DIRECTORY include/dspark TYPE INCLUDE)
install(EXPORT dspark FILE dspark-config.cmake NAMESPACE dspark:: DESTINATION ${config_folder})
install(FILES ${PROJECT_BINARY_DIR}/dspark-config-version.cmake DESTINATION ${config_folder})

set(CPACK_GENERATOR TGZ CACHE STRING "The kinds of package that cpack makes, such as TGZ or DEB")
set(CPACK_PACKAGE_CONTACT "The dspark developers")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_STRIP_FILES ON)
include(CPack)
