dspark_layer(runtime
  blueprint.cc
  drafter.cc
  engine.cc
  experiment.cc
  inspection.cc
  lead.cc
  local_drafter.cc
  plan_buffer.cc
  round_shapes.cc
  startup.cc
  tap_stage.cc
  reports/output_folder.cc
  reports/result_json.cc
  reports/text_table.cc
  reports/whole_file.cc)
target_link_libraries(dspark_runtime PUBLIC dspark_model)
