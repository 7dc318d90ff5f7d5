#!/usr/bin/env bash
# Runs dspark under Open MPI's mpirun. Start one rank per GPU.
#
#   launch/mpirun.sh -np 8 -- replay configs/one-host.yaml --output results/one-host
#   launch/mpirun.sh -H node-a:8,node-b:8 -- replay configs/two-hosts.yaml --output results/two-hosts
#
# Options before "--" go to mpirun. DSPARK names another program than build/release/bin/dspark.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# Defaults, which options override. mpirun would pin a small job's ranks to one core each, and refuse a large one.
export OMPI_MCA_hwloc_base_binding_policy=${OMPI_MCA_hwloc_base_binding_policy:-none}
export OMPI_MCA_rmaps_base_oversubscribe=${OMPI_MCA_rmaps_base_oversubscribe:-1}
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

# Ranks on other hosts get only the variables that are named.
for variable in $(compgen -e); do
  case $variable in
    LD_LIBRARY_PATH | NCCL_* | UCX_* | OMP_*) launcher_options+=(-x "$variable") ;;
  esac
done

exec mpirun "${launcher_options[@]}" "${dspark_command[@]}"
