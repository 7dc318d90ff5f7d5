dspark_layer(runtime
  drafter.cc
  experiment.cc
  reports/output_folder.cc
  reports/result_json.cc
  reports/text_table.cc
  reports/whole_file.cc)
target_link_libraries(dspark_runtime PUBLIC dspark_model)
