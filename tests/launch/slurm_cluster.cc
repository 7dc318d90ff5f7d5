#include "tests/launch/slurm_cluster.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "base/error.h"
#include "base/mapped_file.h"

namespace dspark::test {
namespace {

constexpr std::string_view kSlurmConf = R"(ClusterName=test
SlurmctldHost={a}({address_a})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
TmpFS={folder}/%n
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName={a} NodeAddr={address_a} CPUs=32 Gres=gpu:8
NodeName={b} NodeAddr={address_b} CPUs=32 Gres=gpu:8
PartitionName=all Nodes=ALL Default=YES
)";

}  // namespace

void need_slurm() {
  need_namespaces();
  if (testing::Test::IsSkipped() || testing::Test::HasFatalFailure()) return;
  need("Debian's slurmctld, slurmd, slurm-client and munge", "which slurmctld slurmd sbatch munged");
}

SlurmCluster::SlurmCluster() {
  const std::string folder = folder_.path();
  folder_.write("slurm.conf",
                fmt::format(kSlurmConf, fmt::arg("folder", folder), fmt::arg("a", TwoHosts::kNames[0]),
                            fmt::arg("b", TwoHosts::kNames[1]), fmt::arg("address_a", TwoHosts::kAddresses[0]),
                            fmt::arg("address_b", TwoHosts::kAddresses[1])));
  // This plugin asks nothing of the machine's control groups unless another plugin uses it.
  folder_.write("cgroup.conf", "CgroupPlugin=cgroup/v1\n");
  folder_.write("gres.conf", fmt::format("Name=gpu File={}/gpu[0-7]\n", folder));
  for (int gpu = 0; gpu < 8; ++gpu) std::filesystem::create_symlink("/dev/null", folder_ / fmt::format("gpu{}", gpu));

  run({"mungekey", "--create", "--keyfile", folder_ / "munge.key"});
  daemons_.emplace_back(hosts_.on(
      0, {"munged", "--foreground", "--force", "--key-file", folder_ / "munge.key", "--socket",
          folder_ / "munge.socket", "--pid-file", folder_ / "munge.pid", "--seed-file", folder_ / "munge.seed"}));
  eventually([&] { return std::filesystem::exists(folder_ / "munge.socket") || !daemons_.back().running(); });

  const Environment configured{{"SLURM_CONF", folder_ / "slurm.conf"}};
  daemons_.emplace_back(hosts_.on(0, {"slurmctld", "-D"}), configured);
  for (int host : {0, 1}) daemons_.emplace_back(hosts_.on(host, {"slurmd", "-D"}), configured);
  const auto is_up = [&] { return run({"sinfo", "--noheader", "--format=%t %D"}).out == "idle 2\n"; };
  eventually([&] { return is_up() || !std::ranges::all_of(daemons_, &Process::running); });
  if (!is_up()) {
    std::string logs;
    for (const Process& daemon : daemons_) logs += daemon.err();
    fail("Slurm did not start:\n{}", logs);
  }
}

Outcome SlurmCluster::run(const Argv& command, Environment additions) const {
  additions["SLURM_CONF"] = folder_ / "slurm.conf";
  // Open MPI names its shared memory by host and job number, which every test's cluster repeats.
  additions["OMPI_MCA_btl_vader_backing_directory"] = folder_.path();
  return test::run(hosts_.on(0, command), additions);
}

std::string SlurmCluster::submit(const Argv& options, const std::string& script,
                                 const Argv& program_and_arguments) const {
  const Argv sbatch{"sbatch", "--parsable", "--output", folder_ / "%j.out", "--error", folder_ / "%j.err"};
  const Argv arguments(program_and_arguments.begin() + 1, program_and_arguments.end());
  const Outcome submitted =
      run(sbatch + options + Argv{source_dir() / "launch" / script} + arguments,
          {{"DSPARK_HOME", source_dir()}, {"DSPARK", program_and_arguments[0]}, {"OMP_NUM_THREADS", "1"}});
  if (submitted.status != 0) fail("sbatch: {}", submitted.err);
  return std::to_string(std::stoi(submitted.out));
}

bool SlurmCluster::has_ended(const std::string& job) const {
  return run({"squeue", "--noheader", "--jobs", job}).out.empty();
}

Outcome SlurmCluster::wait(const std::string& job) const {
  // `sbatch --wait` would ask only after 2, 10 and 42 seconds.
  const bool ended = eventually([&] { return has_ended(job); });
  const auto log = [&](const char* suffix) { return std::string(MappedFile(folder_ / (job + suffix)).text()); };
  if (!ended) fail("job {} still runs:\n{}", job, log(".err"));
  const int raw = std::stoi(run({"squeue", "--noheader", "--states=all", "--Format=exit_code", "--jobs", job}).out);
  return {.status = WIFEXITED(raw) ? WEXITSTATUS(raw) : 128 + WTERMSIG(raw), .out = log(".out"), .err = log(".err")};
}

}  // namespace dspark::test
