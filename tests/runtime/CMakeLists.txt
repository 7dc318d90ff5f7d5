target_sources(dspark_tests PRIVATE
  bench/command_test.cc
  bench/floor_test.cc
  bench/target_command_test.cc
  captures/capture_set_test.cc
  captures/deepspec_test.cc
  doctor/command_test.cc
  drafter_block_test.cc
  drafter_borrowing_test.cc
  drafter_certified_test.cc
  drafter_embeddings_test.cc
  drafter_invariance_test.cc
  drafter_loading_test.cc
  drafter_precision_test.cc
  drafter_ranks_test.cc
  drafter_refusals_test.cc
  drafter_reload_test.cc
  drafter_requests_test.cc
  drafter_sampling_test.cc
  drafter_settings_test.cc
  drafter_taps_test.cc
  plan/command_test.cc
  generate/command_test.cc
  generate/generation_test.cc
  generate/sampling_test.cc
  target/target_test.cc
  replay/bad_captures_test.cc
  replay/command_test.cc
  replay/replay_test.cc
  replay/resume_test.cc
  reports/acceptance_test.cc
  reports/latency_histogram_test.cc
  reports/page_test.cc
  reports/reports_test.cc
  sweep/sweep_test.cc
  round_shapes_test.cc
  service/protocol_test.cc
  service/scheduler_test.cc
  service/service_test.cc)

add_executable(dspark_scripted_client service/scripted_client.cc)
target_link_libraries(dspark_scripted_client PRIVATE dspark_test_support)

add_executable(dspark_service_bench service/service_bench.cc)
target_link_libraries(dspark_service_bench PRIVATE dspark_test_support)
add_dependencies(dspark_service_bench dspark)
