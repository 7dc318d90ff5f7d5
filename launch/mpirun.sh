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
# The same two, as Open MPI 5 names them.
export PRTE_MCA_hwloc_default_binding_policy=${PRTE_MCA_hwloc_default_binding_policy:-none}
export PRTE_MCA_rmaps_default_mapping_policy=${PRTE_MCA_rmaps_default_mapping_policy:-:oversubscribe}
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

# Ranks on other hosts get only the variables that are named. HF_TOKEN is a secret, and dspark downloads nothing.
for variable in $(compgen -e); do
  case $variable in
    LD_LIBRARY_PATH | CUDA_* | NCCL_* | UCX_* | OMP_* | HF_HOME | HF_HUB_CACHE | HUGGINGFACE_HUB_CACHE | XDG_CACHE_HOME)
      launcher_options+=(-x "$variable")
      ;;
  esac
done

exec mpirun "${launcher_options[@]}" "${dspark_command[@]}"
