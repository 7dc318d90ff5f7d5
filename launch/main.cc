#include <cerrno>
#include <cstdio>
#include <cstring>
#include <exception>

#include "commands/bench/command.h"
#include "commands/doctor/command.h"
#include "commands/experiment/logging.h"
#include "commands/generate/command.h"
#include "commands/plan/command.h"
#include "commands/replay/command.h"
#include "commands/reports/html/page.h"
#include "commands/serve/command.h"
#include "launch/command_line.h"
#include "launch/experiment_file.h"
#include "launch/same_job.h"
#include "launch/watchdog/signals.h"
#include "launch/watchdog/watchdog.h"
#include "launch/world.h"

namespace dspark {
namespace {

/// What the user asked for. It is read before MPI starts, whose deadline it sets, but refused only after, so that the
/// whole job gives one message.
struct Invocation {
  CommandLine line;
  Experiment experiment;
  std::exception_ptr error;
};

Invocation read_invocation(int argc, const char* const* argv) {
  Invocation invocation;
  try {
    invocation.line = parse_command_line(argc, argv);
    if (invocation.line.text_to_print.empty()) invocation.experiment = load_experiment(invocation.line);
  } catch (...) {
    invocation.error = std::current_exception();
  }
  return invocation;
}

void run_command(const CommandLine& line, const Experiment& experiment, Job& job) {
  if (!line.text_to_print.empty()) {
    if (job.world.rank() == 0) std::fputs(line.text_to_print.c_str(), stdout);
    return;
  }
  switch (line.command) {
    case Command::kReplay:
      run_replay(experiment, job);
      break;
    case Command::kGenerate:
      run_generate(experiment, job);
      break;
    case Command::kBench:
      run_bench(experiment, line.profile, job);
      if (job.world.rank() == 0) write_report(job.output.folder);
      break;
    case Command::kServe:
      run_serve(experiment, job);
      break;
    case Command::kPlan:
      run_plan(experiment, line.ranks.value_or(job.world.size()), job);
      break;
    case Command::kDoctor:
      run_doctor(experiment, job);
      break;
  }
}

/// Catches only what every rank throws together. Anything else is for the watchdog.
int run_job(const Invocation& invocation, Job& job) {
  try {
    job.world.agree([&] {
      if (invocation.error) std::rethrow_exception(invocation.error);
    });
    check_same_job(invocation.line, invocation.experiment, job.world);
    run_command(invocation.line, invocation.experiment, job);
  } catch (const AgreedInputError& refusal) {
    if (job.world.rank() == 0) print_error(refusal.what());
    return kExitBadInput;
  }
  if (std::fflush(stdout) != 0) fail("cannot write to standard output: {}", std::strerror(errno));
  if (std::ferror(stdout) != 0) fail("cannot write to standard output; its reader has gone, or its disk is full");
  return kExitDone;
}

int run_program(int argc, const char* const* argv) {
  start_logging();
  const Invocation invocation = read_invocation(argc, argv);
  const Seconds timeout = invocation.experiment.runtime.timeout;

  ShutdownHook shutdown_hook;
  Watchdog watchdog(shutdown_hook, timeout);
  std::unique_ptr<Communicator> world = join_world(watchdog, timeout);
  Job job{.world = *world, .output = invocation.line.output, .shutdown_hook = shutdown_hook};
  if (invocation.line.command == Command::kServe) {
    catch_reload_signals();
    job.stop = watchdog.stop_on_signal(invocation.experiment.serve.drain_timeout);
    job.is_interrupted = was_interrupted;
    job.take_reload_request = take_reload_signal;
  }
  const int status = run_job(invocation, job);
  leave_world(std::move(world), watchdog, timeout);
  return status;
}

}  // namespace
}  // namespace dspark

int main(int argc, char** argv) { return dspark::run_program(argc, argv); }
