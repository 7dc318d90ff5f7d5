# These tests only start jobs, so they stand apart from those that compute-sanitizer runs.
dspark_test_program(conformance_tests
  comparison_test.cc
  conformance_test.cc
  demo_test.cc
  precision_test.cc
  target_conformance_test.cc)
target_link_libraries(dspark_conformance_tests PRIVATE GTest::gtest_main)
add_dependencies(dspark_conformance_tests dspark)
gtest_discover_tests(dspark_conformance_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
  TEST_FILTER -*k3_full* PROPERTIES PROCESSORS 4)

# One process runs both rank counts, so that the case's 9 GB are written once.
add_test(NAME Conformance.Replay/k3_full_cuda COMMAND dspark_conformance_tests --gtest_filter=*k3_full*)
set_tests_properties(Conformance.Replay/k3_full_cuda PROPERTIES RUN_SERIAL ON SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]")
