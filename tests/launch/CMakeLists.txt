target_sources(dspark_tests PRIVATE
  command_line_test.cc
  experiment_file_test.cc)
add_dependencies(dspark_tests dspark)

# Tests of whole jobs, and of how they end. `ctest -L cluster` runs only these.
dspark_test_program(cluster_tests
  bad_files_test.cc
  examples_test.cc
  interruption_test.cc
  long_replay.cc
  lost_rank_test.cc
  manual_test.cc
  remote_generate_test.cc
  serve_soak_test.cc
  serve_test.cc
  slurm_cluster.cc
  slurm_test.cc
  start_up_test.cc
  two_hosts.cc
  two_hosts_test.cc
  watchdog/failure_attribution_test.cc
  watchdog/watchdog_test.cc)
target_link_libraries(dspark_cluster_tests PRIVATE GTest::gtest_main)
add_dependencies(dspark_cluster_tests dspark dspark_scripted_client)
gtest_discover_tests(dspark_cluster_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
  PROPERTIES LABELS cluster PROCESSORS 2 TIMEOUT 1800)
