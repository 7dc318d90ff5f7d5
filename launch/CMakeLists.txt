dspark_layer(launch
  command_line.cc
  experiment_file.cc
  setting.cc
  spelling.cc
  yaml_settings.cc)
target_link_libraries(dspark_launch PUBLIC dspark_runtime PRIVATE Boost::program_options yaml-cpp::yaml-cpp)
