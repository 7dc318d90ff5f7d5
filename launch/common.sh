# shellcheck shell=bash
# Shared by mpirun.sh and srun.sh. Splits the arguments at "--" into launcher_options and the array dspark_command.

launcher_options=()
while (($# > 0)) && [[ $1 != -- ]]; do
  launcher_options+=("$1")
  shift
done
if (($# < 2)); then
  echo "usage: $0 [LAUNCHER_OPTION]... -- COMMAND [EXPERIMENT.yaml] [FLAG]..." >&2
  exit 2
fi
shift

program=${DSPARK:-$(dirname "${BASH_SOURCE[0]}")/../build/release/bin/dspark}
if ! found=$(command -v "$program"); then
  echo "dspark: there is no program $program; build it, or set DSPARK to its path" >&2
  exit 2
fi
# shellcheck disable=SC2034 # The scripts that source this one use it.
dspark_command=("$(realpath --no-symlinks "$found")" "$@")

# Debian and Ubuntu turn UCX off in Open MPI's system file. Left to choose, Open MPI takes it where it has InfiniBand.
export OMPI_MCA_pml=${OMPI_MCA_pml-}
