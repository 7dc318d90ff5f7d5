# dspark_cuda_architectures(result wanted supported) gives CMAKE_CUDA_ARCHITECTURES for the `wanted` compute
# capabilities, such as 90 and 120, of which nvcc knows those that are `supported`.
#
# Ampere's machine code also runs on Ada. Newer GPUs than Hopper get their own, since a driver cannot compile the PTX
# of a toolkit that is newer than itself; Hopper's PTX is left for those that nvcc does not know.
function(dspark_cuda_architectures result wanted supported)
  set(architectures 80-real 90)
  foreach(capability IN LISTS supported)
    if(capability GREATER 90 AND capability IN_LIST wanted)
      list(APPEND architectures ${capability}-real)
    endif()
  endforeach()
  set(${result} ${architectures} PARENT_SCOPE)
endfunction()
