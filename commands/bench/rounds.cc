#include "commands/bench/rounds.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "commands/bench/report.h"
#include "commands/bench/samples.h"

namespace dspark {
namespace {

double median_on_host(const Rank& rank, int repeats, const Work& work) {
  const auto measure = [&] {
    const Stopwatch stopwatch;
    work();
    return stopwatch.elapsed_ms();
  };
  return Samples(rank.world(), repeats, measure).median();
}

RoundTimes time_round(BenchSubject& subject, const RoundLoad& load, int repeats, bool profile) {
  Rank& rank = subject.rank();
  const double call_ms = median_on_host(rank, repeats, [&] { subject.call(); });
  const Work graph = rank.device().capture_graph([&] { subject.enqueue(rank.device(), rank.group()); });
  const auto time_graph = [&] {
    Samples steps(rank.world(), repeats, [&] { return rank.device().time(graph); });
    rank.group().wait();
    return steps;
  };
  const Samples steps = time_graph();
  RoundTimes times{
      .step_ms = steps.median(), .p99_ms = steps.percentile(99), .repeats = steps.count(), .call_ms = call_ms};
  subject.add_details(times, [&] { return time_graph().median(); });
  if (profile) {
    times.profile = profile_of(
        rank, [&](Operations& ops, Group& group) { subject.enqueue(ops, group); }, graph, load.context, "launch");
  }
  return times;
}

}  // namespace

void time_rounds(BenchSubject& subject, std::span<const RoundLoad> loads, const BenchOptions& options, bool profile,
                 BenchReport& report) {
  for (const RoundLoad& load : loads) {
    spdlog::info("timing batch {}, context {}", load.batch, load.context);
    subject.open(load);
    report.rounds.push_back(
        {load, time_round(subject, load, options.repeats, profile), subject.floor_ms(load, report.ceilings)});
    subject.close();
  }
  if (const int tokens = options.prefill_tokens; tokens > 0) {
    spdlog::info("timing a prefill of {} tokens", tokens);
    const int repeats = std::min(options.repeats, kMostPrefillRepeats);
    report.prefill = {tokens, median_on_host(subject.rank(), repeats, [&] { subject.prefill(tokens); }),
                      subject.prefill_floor_ms(tokens, report.ceilings)};
  }
  report.memory = subject.memory();
}

}  // namespace dspark
