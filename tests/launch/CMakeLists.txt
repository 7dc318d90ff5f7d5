target_sources(dspark_tests PRIVATE
  command_line_test.cc
  experiment_file_test.cc)
target_link_libraries(dspark_tests PRIVATE dspark_launch)
add_dependencies(dspark_tests dspark)
