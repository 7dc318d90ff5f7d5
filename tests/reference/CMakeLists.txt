dspark_layer(reference attention.cc config.cc drafter.cc matrix.cc quantisation.cc rope.cc weights.cc)
target_include_directories(dspark_reference SYSTEM PRIVATE ${CBLAS_INCLUDE_DIR})
target_link_libraries(dspark_reference PUBLIC dspark_model PRIVATE BLAS::BLAS)
