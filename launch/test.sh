#!/usr/bin/env bash
# Installs what is missing, builds everything, and runs the tests.
#
#   launch/test.sh [CMAKE_OPTION]...
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

launch/install_packages.sh libgtest-dev libgmock-dev libopenblas-openmp-dev python3-numpy
DSPARK_PYTHON=0 DSPARK_TARGET=all launch/setup.sh -DDSPARK_BUILD_TESTS=ON "$@"
ctest --preset release --no-tests=error --parallel 2
