set(BLA_VENDOR OpenBLAS CACHE STRING "The BLAS of the float64 reference")
find_package(BLAS REQUIRED)
find_path(CBLAS_INCLUDE_DIR cblas.h PATH_SUFFIXES openblas REQUIRED)

dspark_layer(reference attention.cc config.cc drafter.cc matrix.cc quantisation.cc rope.cc weights.cc)
target_include_directories(dspark_reference SYSTEM PRIVATE ${CBLAS_INCLUDE_DIR})
target_link_libraries(dspark_reference PUBLIC dspark_model PRIVATE BLAS::BLAS)
