dspark_layer(collectives
  communicator.cc
  host_group.cc
  mpi_communicator.cc
  rank.cc
  topology.cc
  transport_choice.cc)
target_link_libraries(dspark_collectives PUBLIC dspark_kernels MPI::MPI_CXX)

target_sources(dspark_collectives PRIVATE no_cuda.cc)
