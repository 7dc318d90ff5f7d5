dspark_layer(kernels
  cpu/add_norm.cc
  cpu/mla_attention.cc
  cpu/quants.cc
  cpu/cpu_device.cc
  cpu/delta_attention.cc
  cpu/elementwise.cc
  cpu/embed.cc
  cpu/emit_drafts.cc
  cpu/experts.cc
  cpu/floats.cc
  cpu/gather_taps.cc
  cpu/gqa_attention.cc
  cpu/linear.cc
  cpu/markov_chain.cc
  cpu/mix_residuals.cc
  cpu/norm_rope_and_cache.cc
  cpu/online_softmax.cc
  cpu/sgemm.cc
  cpu/rescore.cc
  cpu/rope_and_cache.cc
  cpu/team_operations.cc
  cpu/verification.cc)
target_include_directories(dspark_kernels SYSTEM PRIVATE ${CBLAS_INCLUDE_DIR})
target_link_libraries(dspark_kernels PUBLIC dspark_base OpenMP::OpenMP_CXX PRIVATE BLAS::BLAS)

if(DSPARK_WITH_CUDA)
  add_subdirectory(cuda)
else()
  target_sources(dspark_kernels PRIVATE no_cuda.cc)
endif()
