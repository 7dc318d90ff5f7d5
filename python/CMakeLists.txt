# Built only by scikit-build-core, which supplies nanobind and installs the `python` component into the wheel.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind REQUIRED CONFIG)

nanobind_add_module(dspark_python NB_SUPPRESS_WARNINGS native/arrays.cc native/module.cc native/steps.cc)
target_compile_options(nanobind-static PRIVATE -w)
target_link_libraries(dspark_python PRIVATE dspark_runtime)
# Keeps the static CUDA runtime apart from PyTorch's.
target_link_options(dspark_python PRIVATE LINKER:--exclude-libs,ALL)
# A process has one NCCL and one cuBLASLt, and PyTorch cannot start with older ones than pip installed for it. So those
# come first, even before LD_LIBRARY_PATH.
set(pip_libraries nccl cu${CUDAToolkit_VERSION_MAJOR} cublas)
list(TRANSFORM pip_libraries REPLACE .+ "$ORIGIN/../nvidia/\\0/lib")
target_link_options(dspark_python PRIVATE LINKER:--disable-new-dtags)
set_target_properties(dspark_python PROPERTIES
  OUTPUT_NAME _native INSTALL_RPATH "${pip_libraries}" INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS dspark_python LIBRARY DESTINATION dspark COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS dspark RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python EXCLUDE_FROM_ALL)
