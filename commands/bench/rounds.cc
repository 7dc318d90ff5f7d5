#include "commands/bench/rounds.h"

#include <algorithm>

namespace dspark {

DrafterBench::DrafterBench(LocalDrafter& drafter, int repeats, RequestOptions sampling)
    : drafter_(drafter),
      started_(drafter.internals()),
      repeats_(repeats),
      sampling_(sampling),
      arena_(started_.rank->device()),
      taps_(arena_.matrix<Bf16>(started_.spec->options.prefill_rows,
                                drafter.config().taps() * drafter.config().tap_width)) {
  started_.rank->device().fill({.out = taps_});
}

void DrafterBench::extend(RequestId request, int rows) {
  const DrafterConfig& config = drafter_.config();
  for (; rows > 0; rows -= taps_.rows) {
    drafter_.extend_request(request, {.data = taps_.data,
                                      .rows = std::min(rows, taps_.rows),
                                      .taps = config.taps(),
                                      .width = config.tap_width,
                                      .on_device = true});
  }
}

RoundTimes DrafterBench::time_rounds(const RoundLoad& load, bool profile) {
  const int settled = load.context - load.block_rows - load.new_rows;
  const Range vocabulary =
      started_.spec->options.one_rank_of > 1 ? started_.spec->shape.vocabulary : Range{0, drafter_.config().vocabulary};
  std::vector<RequestId> requests;
  std::vector<int32_t> anchors;
  for (int r = 0; r < load.batch; ++r) {
    requests.push_back(drafter_.open_request({sampling_.temperature, sampling_.seed + r, settled + load.new_rows}));
    anchors.push_back(vocabulary.begin + r % std::max(vocabulary.size(), 1));
    extend(requests.back(), settled);
  }
  drafter_.flush();

  Rank& rank = *started_.rank;
  const Samples calls(rank.world(), repeats_, [&] {
    for (const RequestId request : requests) drafter_.rewind(request, settled);
    const Stopwatch stopwatch;
    for (const RequestId request : requests) extend(request, load.new_rows);
    drafter_.propose_for(requests, anchors);
    return stopwatch.elapsed_ms();
  });
  const Samples steps = time_last_round();

  RoundTimes times{
      .step_ms = steps.median(), .p99_ms = steps.percentile(99), .repeats = steps.count(), .call_ms = calls.median()};
  if (started_.spec->options.certified_argmax && load.batch <= kMaxCertifiedRequests) {
    times.certification = certify_last_round(load.batch);
  }
  if (profile) {
    const Engine& engine = *started_.engine;
    times.profile = profile_of(
        rank, [&](Operations& ops, Group& group) { engine.enqueue_last_round(ops, group); },
        [&] { engine.replay_last_round(); }, load.context, "fetch_plan");
  }
  for (const RequestId request : requests) drafter_.close_request(request);
  return times;
}

Samples DrafterBench::time_last_round() const {
  Rank& rank = *started_.rank;
  Samples steps(rank.world(), repeats_,
                [&] { return rank.device().time([&] { started_.engine->replay_last_round(); }); });
  rank.group().wait();
  return steps;
}

Certification DrafterBench::certify_last_round(int requests) {
  Device& device = started_.rank->device();
  const Engine& engine = *started_.engine;
  const auto rescored = [&] {
    uint64_t count = 0;
    device.copy<uint64_t>({&count, 1, 1}, {engine.activations().rescored, 1, 1});
    started_.rank->group().wait();
    return count;
  };
  const uint64_t before = rescored();
  engine.replay_last_round();
  const auto rows = static_cast<double>(rescored() - before);

  // With errors this large, no token is ever ruled out.
  const int share = padded(started_.spec->shape.draft_vocabulary);
  const Matrix<float> errors{const_cast<float*>(engine.weights().error_norms("coarse_lm_head")), 1, share};
  const Matrix<float> saved = arena_.matrix<float>(1, share);
  const std::vector<float> huge(share, 1e30F);
  device.copy(saved, errors);
  device.copy(errors, {huge.data(), 1, share});
  const double worst_ms = time_last_round().median();
  device.copy(errors, saved);
  return {rows / requests / started_.spec->draft_tokens(), worst_ms};
}

double DrafterBench::time_prefill(int tokens) {
  const auto measure = [&] {
    const RequestId request = drafter_.open_request({.reserve_tokens = tokens});
    const Stopwatch stopwatch;
    extend(request, tokens);
    drafter_.flush();
    const double ms = stopwatch.elapsed_ms();
    drafter_.close_request(request);
    return ms;
  };
  return Samples(started_.rank->world(), std::min(repeats_, kMostPrefillRepeats), measure).median();
}

}  // namespace dspark
