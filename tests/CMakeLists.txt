find_package(GTest REQUIRED CONFIG)
include(GoogleTest)

# The loops that take time are in the product and in reference/. The tests' own code is compiled for longer than it runs.
add_subdirectory(reference)
add_compile_options(-Og)
add_subdirectory(support)

# dspark_test_program(name source...) makes dspark_<name>, with the test support and its precompiled headers.
function(dspark_test_program name)
  add_executable(dspark_${name} ${ARGN})
  target_link_libraries(dspark_${name} PRIVATE dspark_test_support)
  target_precompile_headers(dspark_${name} REUSE_FROM dspark_test_support)
  # A precompiled header is valid only under the flags that it was made with, and a library's have -fPIC.
  target_compile_options(dspark_${name} PRIVATE -fPIC)
endfunction()

# One suite for both devices, each of whose tests runs in one process. The folders below add their sources to it.
dspark_test_program(tests reference/reference_test.cc)
target_link_libraries(dspark_tests PRIVATE GTest::gtest_main)
gtest_discover_tests(dspark_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)

add_subdirectory(base)
add_subdirectory(kernels)
add_subdirectory(collectives)
add_subdirectory(model)
add_subdirectory(runtime)
add_subdirectory(commands)
add_subdirectory(launch)
add_subdirectory(conformance)
add_subdirectory(real_pair)
add_subdirectory(fuzz)
add_subdirectory(package)
