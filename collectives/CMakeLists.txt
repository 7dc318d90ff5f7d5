dspark_layer(collectives
  communicator.cc
  mpi_communicator.cc)
target_link_libraries(dspark_collectives PUBLIC dspark_kernels MPI::MPI_CXX)
