target_sources(dspark_tests PRIVATE
  drafter/block_test.cc
  drafter/borrowing_test.cc
  drafter/certified_test.cc
  drafter/draft_vocabulary_test.cc
  drafter/drafter_spec_test.cc
  drafter/embeddings_test.cc
  drafter/gqa_test.cc
  drafter/invariance_test.cc
  drafter/library_test.cc
  drafter/loading_test.cc
  drafter/precision_test.cc
  drafter/prefix_test.cc
  drafter/ranks_test.cc
  drafter/refusals_test.cc
  drafter/reload_test.cc
  drafter/requests_test.cc
  drafter/sampling_test.cc
  drafter/settings_test.cc
  drafter/step_test.cc
  drafter/taps_test.cc
  drafter/window_test.cc
  engine/graph_cache_test.cc
  engine/page_pool_test.cc
  engine/startup_test.cc
  service/batch_scheduler_test.cc
  service/protocol_test.cc
  service/service_test.cc
  target/target_test.cc)

target_link_libraries(dspark_tests PRIVATE OpenSSL::SSL)

dspark_test_program(scripted_client service/scripted_client.cc)

dspark_test_program(service_bench service/service_bench.cc)
add_dependencies(dspark_service_bench dspark)
