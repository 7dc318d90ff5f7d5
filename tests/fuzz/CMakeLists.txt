# Each of these files describes some formats and their readers. The suite tries them on seeded mutations, and the
# preset fuzz makes a libFuzzer program of each file.
if(NOT DSPARK_FUZZ)
  target_sources(dspark_tests PRIVATE captures.cc checkpoints.cc configs.cc experiments.cc json.cc messages.cc results.cc)
  target_sources(dspark_tests PRIVATE format.cc mutation.cc properties_test.cc)
  return()
endif()

# Only the readers are compiled, since instrumenting the whole tree takes far longer.
dspark_layer(fuzzing format.cc fuzzer.cc mutation.cc
  ../support/config_text.cc ../support/process.cc ../support/safetensors_writer.cc ../support/scratch_folder.cc)
target_link_libraries(dspark_fuzzing PUBLIC dspark_base Boost::program_options yaml-cpp::yaml-cpp)
set_source_files_properties(../support/process.cc PROPERTIES
  COMPILE_DEFINITIONS "DSPARK_BUILT_FROM=\"${PROJECT_SOURCE_DIR}\";${MPI_CXX_COMPILE_DEFINITIONS}"
  INCLUDE_DIRECTORIES "${MPI_CXX_INCLUDE_DIRS}")
add_custom_target(fuzzers)

# dspark_fuzzer(name pattern...) makes fuzz_<name> from <name>.cc and the product's sources that match. Those may refer
# to others, from functions that the linker drops.
function(dspark_fuzzer name)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/)
  file(GLOB sources ${ARGN})
  add_executable(fuzz_${name} ${name}.cc ${sources})
  target_link_libraries(fuzz_${name} PRIVATE dspark_fuzzing)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer -Wl,--gc-sections,-z,start-stop-gc)
  add_dependencies(fuzzers fuzz_${name})
endfunction()

set(capture_readers model/safetensors.cc model/stored_tensor.cc runtime/captures/*.cc runtime/settings/spelling.cc)
dspark_fuzzer(captures ${capture_readers})
dspark_fuzzer(checkpoints model/checkpoint.cc model/int4_matrix.cc model/model_folder.cc model/quantization_config.cc
  model/safetensors.cc model/shard_index.cc model/stored_*.cc)
dspark_fuzzer(configs model/*_config.cc model/model_folder.cc model/target/target_config.cc model/unimplemented.cc)
dspark_fuzzer(experiments launch/command_line.cc launch/experiment_file.cc launch/yaml_settings.cc
  model/model_folder.cc runtime/experiment.cc runtime/reports/result_json.cc runtime/settings/*.cc)
dspark_fuzzer(json runtime/generate/prompts.cc runtime/settings/spelling.cc)
dspark_fuzzer(messages kernels/no_cuda.cc launch/news.cc runtime/packed_taps.cc runtime/service/address.cc
  runtime/service/protocol.cc)
dspark_fuzzer(results ${capture_readers} runtime/experiment.cc runtime/replay/resume.cc runtime/replay/round_cursor.cc
  runtime/replay/tally.cc runtime/reports/acceptance.cc runtime/reports/output_folder.cc runtime/reports/result_json.cc
  runtime/reports/whole_file.cc)
