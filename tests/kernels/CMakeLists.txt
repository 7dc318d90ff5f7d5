target_sources(dspark_tests PRIVATE
  absorbed_mla_test.cc
  add_norm_test.cc
  mla_attention_test.cc
  delta_attention_test.cc
  device_test.cc
  elementwise_test.cc
  experts_test.cc
  gqa_attention_test.cc
  linear_test.cc
  markov_chain_test.cc
  mix_residuals_test.cc
  norm_rope_and_cache_test.cc
  quantise_test.cc
  rescore_test.cc
  rope_and_cache_test.cc
  vector_math_test.cc
  verification_test.cc)
target_link_libraries(dspark_tests PRIVATE hwy::hwy)
