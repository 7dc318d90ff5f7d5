cmake_minimum_required(VERSION 3.22)
include(${CMAKE_CURRENT_LIST_DIR}/../../cmake/CudaArchitectures.cmake)

function(expect wanted supported expected)
  dspark_cuda_architectures(found "${wanted}" "${supported}")
  if(NOT found STREQUAL expected)
    message(FATAL_ERROR "GPUs ${wanted} get ${found}, not ${expected}")
  endif()
endfunction()

expect("" "80;90;100;120" "80-real;90")
expect("75;89;90" "75;80;89;90;100" "80-real;90")
expect("120;120;100" "80;90;100;103;120" "80-real;90;100-real;120-real")
expect("100" "80;90" "80-real;90")
