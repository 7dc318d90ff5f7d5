target_sources(dspark_tests PRIVATE
  captures/capture_set_test.cc
  reports/reports_test.cc)
