dspark_layer(test_support
  scratch_folder.cc
  thread_ranks.cc)
target_link_libraries(dspark_test_support PUBLIC dspark_runtime GTest::gmock)
