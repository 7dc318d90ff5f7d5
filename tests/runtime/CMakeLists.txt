target_sources(dspark_tests PRIVATE
  captures/capture_set_test.cc
  replay/command_test.cc
  replay/replay_test.cc
  replay/resume_test.cc
  reports/reports_test.cc)
