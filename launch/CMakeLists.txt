dspark_layer(launch
  command_line.cc
  experiment_file.cc
  same_job.cc
  watchdog/ending.cc
  watchdog/failure_attribution.cc
  watchdog/heartbeat.cc
  watchdog/mpirun_release.cc
  watchdog/signals.cc
  watchdog/socket.cc
  watchdog/status_message.cc
  watchdog/watchdog.cc
  world.cc
  yaml_settings.cc)
target_link_libraries(dspark_launch PUBLIC dspark_commands PRIVATE Boost::program_options yaml-cpp::yaml-cpp)

add_executable(dspark main.cc)
target_link_libraries(dspark PRIVATE dspark_launch)
dspark_precompile(dspark_launch)
dspark_optimise_lightly(dspark_launch)
