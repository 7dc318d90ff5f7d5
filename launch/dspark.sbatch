#!/usr/bin/env bash
# Runs one dspark command as a Slurm job, one rank per GPU. Submit it from dspark's folder, or set DSPARK_HOME to that.
#
#   sbatch launch/dspark.sbatch replay configs/one-host.yaml --output results/one-host
#   sbatch --nodes=2 launch/dspark.sbatch replay configs/two-hosts.yaml --output results/two-hosts
#
# sbatch's own options override those below. Ask for GPUs by the node: --gpus-per-task hides a rank's peers from it.
# A minute before the time limit, a replay saves what it has; submit it again with --resume.
#
#SBATCH --job-name=dspark
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=8
#SBATCH --gres=gpu:8
#SBATCH --cpus-per-task=4
#SBATCH --time=01:00:00
#SBATCH --signal=USR1@60
set -euo pipefail

launch=${DSPARK_HOME:-$PWD}/launch
if [[ ! -x $launch/srun.sh ]]; then
  echo "dspark: there is no $launch/srun.sh; set DSPARK_HOME to dspark's folder" >&2
  exit 2
fi
# srun reports a killed rank's signal. The job's status is dspark's: 2 for bad input, 1 for any other failure.
"$launch/srun.sh" -- "$@" || exit $(($? == 2 ? 2 : 1))
