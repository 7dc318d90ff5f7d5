dspark_test_program(package_tests package_test.cc)
target_link_libraries(dspark_package_tests PRIVATE GTest::gtest_main)
target_compile_definitions(dspark_package_tests PRIVATE
  DSPARK_CMAKE="${CMAKE_COMMAND}" DSPARK_CPACK="${CMAKE_CPACK_COMMAND}"
  DSPARK_CXX="${CMAKE_CXX_COMPILER}" DSPARK_CXX_FLAGS="${CMAKE_CXX_FLAGS}")
add_dependencies(dspark_package_tests dspark dspark_library)
gtest_discover_tests(dspark_package_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)

add_test(NAME Package.GetsMachineCodeForTheGpusThatNeedIt
  COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_SOURCE_DIR}/architectures_test.cmake)
