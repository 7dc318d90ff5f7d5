#pragma once

#include <list>
#include <string>

#include "tests/launch/two_hosts.h"

namespace dspark::test {

/// For SlurmCluster. Call from SetUp().
void need_slurm();

/// A private Slurm, with its own munge key, on two hosts that each claim 8 GPUs and 32 cores.
class SlurmCluster {
 public:
  SlurmCluster();

  /// Runs a Slurm command on the first host.
  Outcome run(const Argv& command, Environment additions = {}) const;
  /// Submits the script launch/`script`, to run `program` as its dspark. Returns the job's id.
  std::string submit(const Argv& options, const std::string& script, const Argv& program_and_arguments) const;
  bool has_ended(const std::string& job) const;
  /// The job's exit status and logs, once it has ended.
  Outcome wait(const std::string& job) const;

 private:
  ScratchFolder folder_;
  TwoHosts hosts_;
  std::list<Process> daemons_;
};

}  // namespace dspark::test
