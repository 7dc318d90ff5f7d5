# Tests of demo/smollm2 and its pretrained target, which they read from the Hugging Face cache.
dspark_test_program(real_pair_tests real_pair_test.cc)
target_link_libraries(dspark_real_pair_tests PRIVATE GTest::gtest_main)
add_dependencies(dspark_real_pair_tests dspark)
gtest_discover_tests(dspark_real_pair_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
  PROPERTIES PROCESSORS 2)
