dspark_layer(model
  activations.cc
  checkpoint.cc
  context_encoder.cc
  draft_heads.cc
  draft_layer.cc
  drafter_config.cc
  drafter_model.cc
  drafter_weights.cc
  mla.cc
  resident_reader.cc
  rope_config.cc
  safetensors.cc
  stored_tensor.cc
  weight_files.cc
  weight_table.cc
  weights.cc)
target_link_libraries(dspark_model PUBLIC dspark_collectives)
