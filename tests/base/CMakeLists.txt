target_sources(dspark_tests PRIVATE
  float_types_test.cc)
