#!/usr/bin/env bash
# Runs dspark as a step of the current Slurm job, one rank per task.
#
#   launch/srun.sh --ntasks=8 -- doctor
#
# Options before "--" go to srun. DSPARK names another program than build/release/bin/dspark.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

defaults=(
  --mpi="${SLURM_MPI_TYPE:-pmix}"
  # Since Slurm 22.05 a step does not inherit this from its job.
  --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}"
  # When a task dies, rank 0 gets a moment to save its results. Then Slurm kills what is left, stopped ranks too.
  --kill-on-bad-exit=0 --wait=4
)
exec srun "${defaults[@]}" "${launcher_options[@]}" "${dspark_command[@]}"
