# Every test of this suite runs on all the ranks of an mpirun job, which distributed_suite_test.cc starts.
dspark_test_program(mpi_tests
  mpi_communicator_test.cc
  mpi_main.cc)

target_sources(dspark_tests PRIVATE
  distributed_suite_test.cc
  group_test.cc
  peer_group_test.cc
  transport_choice_test.cc)
add_dependencies(dspark_tests dspark_mpi_tests)
if(DSPARK_WITH_CUDA)
  target_sources(dspark_tests PRIVATE mailbox_test.cc)
endif()
