dspark_layer(model
  checkpoint.cc
  drafter_config.cc
  rope_config.cc
  safetensors.cc
  stored_tensor.cc)
target_link_libraries(dspark_model PUBLIC dspark_collectives)
