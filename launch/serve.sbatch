#!/usr/bin/env bash
# Runs `dspark serve` as a Slurm job, and keeps its HOST:PORT in a file for as long as it serves.
# Submit it from dspark's folder, or set DSPARK_HOME to that.
#
#   sbatch launch/serve.sbatch configs/serve.yaml ~/dspark.address
#
# Clients of the same user find the key in their home folder. `scancel --signal=USR2` reloads the weights, and
# `scancel --signal=USR1` drains the server, as the time limit does a minute before it ends.
#
#SBATCH --job-name=dspark-serve
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=2
#SBATCH --gres=gpu:2
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@60
set -euo pipefail

(($# >= 2)) || { echo "usage: sbatch serve.sbatch EXPERIMENT.yaml ADDRESS_FILE [FLAG]..." >&2; exit 2; }
experiment=$1 address_file=$2
shift 2
exec bash "${DSPARK_HOME:-$PWD}/launch/dspark.sbatch" serve "$experiment" \
  --set serve.listen=0.0.0.0:0 --set "serve.address_file=$address_file" "$@"
