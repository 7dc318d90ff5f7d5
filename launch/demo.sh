#!/usr/bin/env bash
# Installs what is missing, builds, and replays a small synthetic experiment on two ranks.
#
#   launch/demo.sh [DSPARK_FLAG]...
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

launch/setup.sh
rm -rf build/demo
# The system's Python, since that is the one that apt gave NumPy.
/usr/bin/python3 tests/conformance/make_case.py tests/conformance/mla-small build/demo
launch/mpirun.sh -np 2 -- replay build/demo/experiment.yaml --output results/demo --overwrite "$@"

cat <<EOF

The demo's model and captures are synthetic: seeded noise in the published formats, with tokens chosen to match some
of its drafts. The run shows that dspark works here; its figures say nothing about a trained drafter.
EOF
