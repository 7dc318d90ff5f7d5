#include "collectives/launcher.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/error.h"

namespace dspark {
namespace {

bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

}  // namespace

bool under_mpi_launcher() {
  return std::ranges::any_of(std::array{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"}, is_set);
}

void check_world_size(int ranks) {
  // The innermost launcher comes first: under an mpirun, Slurm's tasks are its daemons.
  constexpr std::array kSizes{"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
  const auto* variable = std::ranges::find_if(kSizes, is_set);
  if (variable == kSizes.end()) return;
  // The shell of `srun --pty` is the only task that runs.
  if (variable == &kSizes.back() && is_set("SLURM_PTY_PORT")) return;
  const auto started = std::strtol(std::getenv(*variable), nullptr, 10);
  if (started <= ranks) return;
  refuse(
      "the launcher started {} processes ({}), but MPI sees {}; use 'srun --mpi=pmix', or the mpirun of the MPI that "
      "dspark was built with",
      started, *variable, ranks);
}

}  // namespace dspark
