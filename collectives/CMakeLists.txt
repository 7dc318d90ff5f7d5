dspark_layer(collectives
  communicator.cc
  gather_communicator.cc
  host_group.cc
  launcher.cc
  mpi_communicator.cc
  rank.cc
  topology.cc
  transport_choice.cc)
target_link_libraries(dspark_collectives PUBLIC dspark_kernels MPI::MPI_CXX)

if(DSPARK_WITH_CUDA)
  target_sources(dspark_collectives PRIVATE
    cuda/add_rows.cu
    cuda/gpu_groups.cc
    cuda/mailbox.cc
    cuda/nccl_group.cc
    cuda/peer_group.cc
    cuda/peer_kernels.cu
    cuda/two_level_group.cc)
  target_link_libraries(dspark_collectives PRIVATE NCCL::NCCL)
else()
  target_sources(dspark_collectives PRIVATE no_cuda.cc)
endif()
