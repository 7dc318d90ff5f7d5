#include "commands/bench/rounds.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "commands/bench/report.h"
#include "commands/bench/samples.h"

namespace dspark {
namespace {

double time_on_host(const Work& work) {
  const Stopwatch stopwatch;
  work();
  return stopwatch.elapsed_ms();
}

RoundTimes time_round(BenchSubject& subject, const RoundLoad& load, int repeats, bool is_first, bool profile) {
  Rank& rank = subject.rank();
  subject.call();
  const Work graph = rank.device().capture_graph([&] { subject.enqueue(rank.device(), rank.group()); });
  const auto time_graph = [&] { return rank.device().time(graph); };
  // The GEMMs that measure the matrix rate leave a GPU's clock low for some 0.1 s, which adds a tenth to a short round.
  if (is_first && rank.device().kind() == DeviceKind::kCuda) {
    const Samples warm_up(rank.world(), 10'000, time_graph, Seconds{0.3});
  }
  // In turns, so that a drifting clock touches both alike.
  std::vector<double> calls;
  const Samples steps(rank.world(), repeats, [&] {
    calls.push_back(time_on_host([&] { subject.call(); }));
    return time_graph();
  });
  RoundTimes times{steps.median(), steps.percentile(99), steps.count(), Samples(std::move(calls)).median()};
  subject.add_details(times, [&] { return Samples(rank.world(), repeats, time_graph).median(); });
  rank.group().wait();
  if (profile) {
    times.profile =
        profile_of(rank, [&](Operations& ops, Group& group) { subject.enqueue(ops, group); }, graph, load.context);
  }
  return times;
}

}  // namespace

void time_rounds(BenchSubject& subject, std::span<const RoundLoad> loads, const BenchOptions& options, bool profile,
                 BenchReport& report) {
  for (const RoundLoad& load : loads) {
    spdlog::info("timing batch {}, context {}", load.batch, load.context);
    subject.open(load);
    report.rounds.push_back({load, time_round(subject, load, options.repeats, &load == loads.data(), profile),
                             subject.floor_ms(load, report.ceilings)});
    subject.close();
  }
  if (const int tokens = options.prefill_tokens; tokens > 0) {
    spdlog::info("timing a prefill of {} tokens", tokens);
    const int repeats = std::min(options.repeats, kMostPrefillRepeats);
    const Samples times(subject.rank().world(), repeats,
                        [&] { return time_on_host([&] { subject.prefill(tokens); }); });
    report.prefill = {tokens, times.median(), subject.prefill_floor_ms(tokens, report.ceilings)};
  }
  report.memory = subject.memory();
}

}  // namespace dspark
