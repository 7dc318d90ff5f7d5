dspark_layer(runtime
  drafter.cc)
target_link_libraries(dspark_runtime PUBLIC dspark_model)
