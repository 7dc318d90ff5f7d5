#!/usr/bin/env bash
# Installs what is missing on Debian or Ubuntu, and builds build/release/bin/dspark.
#
#   launch/setup.sh [CMAKE_OPTION]...
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

launch/install_packages.sh g++ ccache cmake ninja-build openmpi-bin libopenmpi-dev libhwy-dev \
  libboost-program-options-dev libfmt-dev libspdlog-dev libyaml-cpp-dev nlohmann-json3-dev \
  libucx-dev libxxhash-dev libssl-dev prometheus-cpp-dev \
  python3-numpy

configure() { CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja} cmake --preset release --log-level=WARNING "$@"; }
cached() { sed -n "s/^$1:[A-Z]*=//p" build/release/CMakeCache.txt; }

# NVIDIA's repository has a build of NCCL for each CUDA release; the distributions have at most one.
install_nccl() {
  local major version
  major=$("$1" --version | sed -n 's/.*release \([0-9]*\).*/\1/p')
  version=$(apt-cache madison libnccl-dev |
    awk -v ours="+cuda$major." '!found && ($3 !~ /\+cuda/ || index($3, ours)) { print $3; found = 1 }')
  [[ -n $version ]] && launch/install_packages.sh "libnccl2=$version" "libnccl-dev=$version"
}

status=0
configure "$@" || status=$?
nvcc=$(cached CUDAToolkit_NVCC_EXECUTABLE)
if [[ -x $nvcc && $(cached 'NCCL_\(LIBRARY\|INCLUDE_DIR\)') == *NOTFOUND* ]] && install_nccl "$nvcc"; then
  configure "$@"
elif ((status != 0)); then
  exit "$status"
fi
if ! grep --quiet '\.cu"' build/release/compile_commands.json; then
  echo "dspark: building for the CPU only; a GPU needs the CUDA toolkit 12.5 or later, and NCCL" >&2
fi

# A compiler takes up to 2 GB.
cores=$(nproc)
fit=$(awk '/^MemAvailable/ { print int($2 / 2e6) + 1 }' /proc/meminfo)
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$((fit < cores ? fit : cores))}
cmake --build --preset release --target "${DSPARK_TARGET:-dspark}"
