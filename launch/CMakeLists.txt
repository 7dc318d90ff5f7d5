dspark_layer(launch
  command_line.cc
  ending.cc
  experiment_file.cc
  lifeline.cc
  logging.cc
  mpirun_release.cc
  news.cc
  same_job.cc
  signals.cc
  socket.cc
  verdict.cc
  watchdog.cc
  world.cc
  yaml_settings.cc)
target_link_libraries(dspark_launch PUBLIC dspark_runtime PRIVATE Boost::program_options yaml-cpp::yaml-cpp)

add_executable(dspark main.cc)
target_link_libraries(dspark PRIVATE dspark_launch)
