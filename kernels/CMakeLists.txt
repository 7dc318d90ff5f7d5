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
  cpu/gemm.cc
  cpu/gqa_attention.cc
  cpu/linear.cc
  cpu/markov_chain.cc
  cpu/mix_residuals.cc
  cpu/norm_rope_and_cache.cc
  cpu/online_softmax.cc
  cpu/rescore.cc
  cpu/rope_and_cache.cc
  cpu/scratch.cc
  cpu/team_operations.cc
  cpu/vector_math.cc
  cpu/verification.cc)
target_link_libraries(dspark_kernels PUBLIC dspark_base OpenMP::OpenMP_CXX PRIVATE hwy::hwy)
# The kernels keep vectors in arrays, which those of unknown length do not allow. SSSE3 is not worth its build time.
target_compile_definitions(dspark_kernels PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")
# Only Highway's AVX3_DL multiplies bf16 in pairs, so a test can still choose plain AVX-512 on a CPU that has both.
set_source_files_properties(cpu/gemm.cc PROPERTIES COMPILE_DEFINITIONS HWY_WANT_AVX3_DL)

if(DSPARK_WITH_CUDA)
  add_subdirectory(cuda)
else()
  target_sources(dspark_kernels PRIVATE no_cuda.cc)
endif()
