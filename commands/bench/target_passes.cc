#include "commands/bench/target_passes.h"

#include <algorithm>

namespace dspark {

TargetBench::TargetBench(Target& target, const Ceilings& ceilings, int repeats)
    : target_(target), ceilings_(ceilings), repeats_(repeats) {}

// They differ, as in a text, or all would choose the same experts. A lone share embeds only its own.
std::vector<int32_t> TargetBench::next_tokens(int count) {
  const TargetShardSpec& spec = target_.spec();
  const Range vocabulary =
      spec.setup.runtime.one_rank_of > 1 ? spec.shape.vocabulary : Range{0, spec.config.vocabulary};
  std::vector<int32_t> tokens(count);
  std::ranges::generate(tokens, [&] { return vocabulary.begin + random_bits(0, draws_++) % vocabulary.size(); });
  return tokens;
}

Enqueue TargetBench::last_pass() const {
  return [this](Operations& ops, Group& group) { target_.engine().enqueue_last_pass(ops, group); };
}

double TargetBench::prefill(int request, int tokens, bool find_floor) {
  const int most = target_.spec().prompt_blocks() * kPromptBlockRows;
  double floor_ms = 0;
  for (int first = 0; first < tokens; first += most) {
    const int count = std::min(most, tokens - first);
    const std::vector<int32_t> piece = next_tokens(count);
    target_.prefill({{{request, piece}}});
    if (find_floor) floor_ms += floor_of(target_.rank(), last_pass(), first + count / 2, ceilings_).ms;
  }
  return floor_ms;
}

BenchReport::Round TargetBench::time_verifying(const RoundLoad& load, bool profile) {
  std::vector<std::vector<int32_t>> blocks(load.batch);
  std::vector<Target::SequenceInput> inputs;
  for (std::vector<int32_t>& block : blocks) {
    block = next_tokens(load.block_rows);
    inputs.push_back({target_.open(reservation_of(load.context, load.block_rows), 0).value(), block});
    prefill(inputs.back().request, load.context - load.block_rows);
  }
  target_.verify(inputs);

  Rank& rank = target_.rank();
  const Work replay = [&] { target_.engine().replay_last_pass(); };
  const Samples steps(rank.world(), repeats_, [&] { return rank.device().time(replay); });
  rank.group().wait();
  BenchReport::Round round{
      .load = load,
      .times = {.step_ms = steps.median(), .p99_ms = steps.percentile(99), .repeats = steps.count()},
      .floor_ms = floor_of(rank, last_pass(), load.context, ceilings_).ms};
  if (profile) round.times.profile = profile_of(rank, last_pass(), replay, load.context, "fetch_plan");

  const auto call = [&] {
    const Stopwatch stopwatch;
    target_.verify(inputs);
    return stopwatch.elapsed_ms();
  };
  round.times.call_ms = Samples(rank.world(), std::min(repeats_, kMostCalls), call).median();
  for (const Target::SequenceInput& input : inputs) target_.close(input.request);
  return round;
}

BenchReport::Prefill TargetBench::time_prefill(int tokens) {
  const auto with_request = [&](bool find_floor) {
    const int request = target_.open(tokens, 0).value();
    const Stopwatch stopwatch;
    const double floor_ms = prefill(request, tokens, find_floor);
    const double ms = stopwatch.elapsed_ms();
    target_.close(request);
    return find_floor ? floor_ms : ms;
  };
  const Samples times(target_.rank().world(), std::min(repeats_, kMostPrefillRepeats),
                      [&] { return with_request(false); });
  return {tokens, times.median(), with_request(true)};
}

}  // namespace dspark
