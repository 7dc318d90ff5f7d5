target_sources(dspark_tests PRIVATE
  checkpoint/block_scaled_matrix_test.cc
  checkpoint/checkpoint_test.cc
  drafter/drafter_config_test.cc
  drafter/drafter_weights_test.cc
  drafter/gqa_config_test.cc
  checkpoint/model_folder_test.cc
  checkpoint/quantization_config_test.cc
  checkpoint/rope_config_test.cc
  checkpoint/safetensors_test.cc
  checkpoint/stored_matrix_test.cc
  layers/cache_layout_test.cc
  target/dense_config_test.cc
  target/target_config_test.cc
  weights/weights_test.cc)
