#!/usr/bin/env bash
# Installs what is missing, builds, and has the toy models in demo/ continue a few prompts on two ranks.
#
#   launch/demo.sh [DSPARK_FLAG]...
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

DSPARK_PYTHON=0 launch/setup.sh
# One request at a time leaves the most arithmetic idle, so that is where drafting does best.
launch/mpirun.sh -np 2 -- generate demo/experiment.yaml --set runtime.max_batch=1 --output results/demo --overwrite "$@"

cat <<EOF

The model is a toy: 3 million parameters, trained on Jane Austen's novels, with one byte for a token. Drafting pays when
a pass is bound by reading the weights. The toy's fit in a CPU's cache, and its drafter is almost as large as it is, so
there drafting can lose. For a real model:

  launch/setup.sh
  build/venv/bin/dspark-fetch generate --target HuggingFaceTB/SmolLM2-135M-Instruct
  build/venv/bin/dspark generate demo/smollm2/experiment.yaml --prompt "Why is the sky blue?" --set generate.compare_plain=true
EOF
