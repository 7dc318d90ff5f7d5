target_sources(dspark_tests PRIVATE
  checkpoint_test.cc
  drafter_config_test.cc
  rope_config_test.cc
  safetensors_test.cc)
