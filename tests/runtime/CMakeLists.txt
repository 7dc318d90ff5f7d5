target_sources(dspark_tests PRIVATE
  captures/capture_set_test.cc
  drafter_block_test.cc
  drafter_loading_test.cc
  drafter_ranks_test.cc
  drafter_refusals_test.cc
  drafter_requests_test.cc
  drafter_sampling_test.cc
  drafter_settings_test.cc
  replay/command_test.cc
  replay/replay_test.cc
  replay/resume_test.cc
  reports/reports_test.cc)
